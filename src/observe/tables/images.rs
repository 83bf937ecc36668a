//! The tables of the builder's records.

use serde_json::{Value, json};
use slipway_model::ImageTree;
use slipway_model::time::Time;

use super::{Column, Table};

const UPLOAD_COLUMNS: [Column; 8] = [
    ("id", "Build ID"),
    ("upload_id", "Upload ID"),
    ("provider", "Provider"),
    ("image", "Image"),
    ("external_name", "Provider Image Name"),
    ("external_id", "Provider Image ID"),
    ("state", "State"),
    ("age", "Age"),
];

const BUILD_COLUMNS: [Column; 6] = [
    ("id", "ID"),
    ("image", "Image"),
    ("builder", "Builder"),
    ("formats", "Formats"),
    ("state", "State"),
    ("age", "Age"),
];

const STATUS_COLUMNS: [Column; 4] = [
    ("image", "Image"),
    ("paused", "Paused"),
    ("build_request", "Build Request"),
    ("build_request_age", "Build Request Age"),
];

pub(super) fn uploads(tree: &ImageTree) -> Table {
    let rows = tree.uploads.iter().filter_map(|upload| {
        let (path, facts) = (&upload.path, upload.facts()?);
        Some([
            json!(path.build()),
            json!(path.upload()),
            json!(path.provider()),
            json!(path.image()),
            json!(facts.external_name),
            json!(facts.external_id),
            json!(facts.state),
            moment(facts.state_time),
        ])
    });
    Table::new(UPLOAD_COLUMNS, rows)
}

pub(super) fn builds(tree: &ImageTree) -> Table {
    let rows = tree.builds.iter().filter_map(|build| {
        let (image, facts) = (build.path.image(), build.facts()?);
        let mut formats = Vec::from_iter(facts.formats.iter().flat_map(|all| all.split_terminator(',')));
        formats.sort_unstable();
        Some([
            json!(format!("{image}-{}", build.path.build())),
            json!(image),
            json!(facts.builder),
            json!(formats),
            json!(if tree.paused.contains(image) { "paused" } else { &facts.state }),
            moment(facts.state_time),
        ])
    });
    Table::new(BUILD_COLUMNS, rows)
}

pub(super) fn status(tree: &ImageTree) -> Table {
    let rows = tree.images.iter().map(|path| {
        let request = tree.build_requests.get(path.image());
        [
            json!(path.image()),
            json!(tree.paused.contains(path.image())),
            json!(request.map(|it| if it.building { "building" } else { "pending" })),
            json!(request.map(|it| moment(it.since))),
        ]
    });
    Table::new(STATUS_COLUMNS, rows)
}

fn moment(time: Time) -> Value {
    time.since(Time::EPOCH).as_secs().into()
}
