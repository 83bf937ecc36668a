//! Nodepool's listings, as text and as JSON.

mod images;
mod json;
mod nodes;

use std::collections::BTreeSet;

use comfy_table::LineStyle;
use comfy_table::presets::ASCII_FULL_CONDENSED;
pub use json::python_json;
pub use nodes::{HoldEnds, NodeFilter};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use slipway_driver::LabelName;
use slipway_model::text::printable;
use slipway_model::time::Time;
use slipway_model::{Entry, Mirror};

/// The key in JSON, and the header in text.
pub type Column = (&'static str, &'static str);

const REQUEST_COLUMNS: [Column; 8] = [
    ("id", "Request ID"),
    ("relative_priority", "Priority"),
    ("state", "State"),
    ("requestor", "Requestor"),
    ("node_types", "Node Types"),
    ("nodes", "Nodes"),
    ("declined_by", "Declined By"),
    ("event_id", "Event ID"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listing {
    Nodes { filter: NodeFilter, detail: bool, holds: Option<HoldEnds> },
    Requests,
    Labels,
    Uploads,
    Builds,
    ImageStatus,
}

/// The slow part of making a table, which needs the mirror no more.
pub type Tabulate = Box<dyn FnOnce() -> Table + Send>;

impl Listing {
    /// Copies little more than pointers.
    pub fn copy(&self, mirror: &Mirror, now: Time) -> Tabulate {
        let tree = mirror.uploads.tree.clone();
        match self {
            Self::Nodes { filter, detail, holds } => nodes::copy(mirror, filter, *detail, *holds, now),
            Self::Requests => requests(mirror),
            Self::Labels => labels(mirror),
            Self::Uploads => Box::new(move || images::uploads(&tree)),
            Self::Builds => Box::new(move || images::builds(&tree)),
            Self::ImageStatus => Box::new(move || images::status(&tree)),
        }
    }

    pub fn table(&self, mirror: &Mirror) -> Table {
        self.copy(mirror, Time::now())()
    }
}

fn requests(mirror: &Mirror) -> Tabulate {
    let requests =
        mirror.requests().iter().filter_map(|(id, slot)| Some((id.clone(), slot.record()?.clone())));
    let rows = Vec::from_iter(requests).into_iter().map(|(id, it)| {
        [
            json!(id),
            json!(it.relative_priority),
            json!(it.state),
            json!(it.requestor),
            json!(it.labels),
            json!(it.nodes),
            json!(it.declined_by),
            json!(it.event_id),
        ]
    });
    Box::new(move || Table::new(REQUEST_COLUMNS, rows))
}

fn labels(mirror: &Mirror) -> Tabulate {
    let pools = mirror.pools().values().filter_map(Entry::record);
    let labels: BTreeSet<LabelName> = pools.flat_map(|pool| &pool.supported_labels).cloned().collect();
    Box::new(move || Table::new([("label", "Label")], labels.iter().map(|label| [json!(label)])))
}

/// It serializes as a list of objects.
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Value>>,
}

impl Table {
    pub fn new<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [Value; N]>) -> Self {
        Self { columns: columns.into(), rows: rows.into_iter().map(Vec::from).collect() }
    }

    /// Keeps the columns that have one of these keys, in their usual order.
    pub fn only(mut self, keys: &[String]) -> Self {
        let kept = Vec::from_iter(self.columns.iter().map(|(key, _)| keys.iter().any(|it| it == key)));
        fn select<T>(cells: Vec<T>, kept: &[bool]) -> Vec<T> {
            cells.into_iter().zip(kept).filter_map(|(cell, kept)| kept.then_some(cell)).collect()
        }
        self.rows = self.rows.into_iter().map(|row| select(row, &kept)).collect();
        Self { columns: select(self.columns, &kept), ..self }
    }

    /// Empties the columns that tell of jobs and projects.
    pub fn without_details(mut self) -> Self {
        for (index, (key, _)) in self.columns.iter().enumerate() {
            if nodes::ABOUT_JOBS.contains(key) {
                self.rows.iter_mut().for_each(|row| row[index] = Value::Null);
            }
        }
        self
    }

    pub fn json(&self) -> String {
        python_json(self)
    }

    pub fn text(&self) -> String {
        let now = Time::now();
        let mut table = comfy_table::Table::new();
        table.load_style(ASCII_FULL_CONDENSED.header_separator(LineStyle::new('+', '-', '+', '+')));
        table.set_header(self.columns.iter().map(|(_, header)| header));
        for row in &self.rows {
            let cells = self.columns.iter().zip(row).map(|((key, _), value)| cell(key, value, now));
            table.add_row(cells.map(|text| printable(&text)));
        }
        table.to_string()
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Row<'a>(&'a [Column], &'a [Value]);
        impl Serialize for Row<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.0.iter().map(|(key, _)| key).zip(self.1))
            }
        }
        serializer.collect_seq(self.rows.iter().map(|row| Row(&self.columns, row)))
    }
}

fn cell(key: &str, value: &Value, now: Time) -> String {
    match value {
        Value::Null => String::new(),
        // For images, the JSON has the moment itself.
        Value::Number(moment) if key == "age" || key.ends_with("_age") => {
            age(Time::from_seconds(moment.as_f64().unwrap_or_default()), now)
        }
        Value::Number(moment) if key == "hold_ends" => {
            Time::from_seconds(moment.as_f64().unwrap_or_default()).with_date()
        }
        Value::Array(items) => Vec::from_iter(items.iter().map(slipway_pyformat::to_str)).join(","),
        other => slipway_pyformat::to_str(other),
    }
}

fn age(since: Time, now: Time) -> String {
    let seconds = now.since(since).as_secs();
    format!("{:02}:{:02}:{:02}:{:02}", seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}
