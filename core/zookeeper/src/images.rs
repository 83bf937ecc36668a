//! Reading nodepool-builder's records. They lie five levels deep and seldom change, so after a change the whole tree is
//! read again.

use std::sync::Arc;

use slipway_model::paths::{IMAGES, below_images};
use slipway_model::{BuildRequest, ImagePath, ImageRecord, ImageTree, Read, ReadResult, Uploads, ZkError};
use slipway_types::Name;

use crate::Session;

/// Beside builds and uploads, the builder keeps its locks under this name.
const LOCK: &str = "lock";
const READS_AT_ONCE: usize = 200;

pub async fn read(session: Arc<dyn Session>) -> Result<Uploads, ZkError> {
    let session = &*session;
    let images = children(session, &[ImagePath(IMAGES.to_owned())], "").await?;
    let builds = children(session, &images, "/builds").await?;
    let destinations = children(session, &builds, "/providers").await?;
    let uploads = children(session, &destinations, "/images").await?;
    let markers = |path: fn(&ImagePath) -> String| {
        read_all(session, images.iter().map(path).map(Read::Created).collect())
    };
    let (builds, uploads, pauses, requests) = tokio::try_join!(
        records(session, builds),
        records(session, uploads),
        markers(ImagePath::pause),
        markers(ImagePath::build_request)
    )?;
    let mut tree = ImageTree { builds, destinations, uploads, ..ImageTree::default() };
    for ((image, pause), request) in images.iter().zip(pauses).zip(requests) {
        tree.paused.extend(matches!(pause, ReadResult::Created(_)).then(|| Name::from(image.image())));
        if let ReadResult::Created(since) = request {
            let building = is_building(&tree, session, image).await?;
            tree.build_requests.insert(image.image().into(), BuildRequest { since, building });
        }
    }
    Ok(Uploads::new(ImageTree { images, ..tree }))
}

/// A builder holds the image's lock, and has made a build since the lock's directory was made.
async fn is_building(tree: &ImageTree, session: &dyn Session, image: &ImagePath) -> Result<bool, ZkError> {
    let lock = format!("{}/builds/{LOCK}", image.0);
    let mut reads = vec![Read::Children(lock.clone()), Read::Created(lock)];
    for build in tree.builds.iter().filter(|build| build.path.image() == image.image()) {
        reads.push(Read::Created(build.path.0.clone()));
    }
    Ok(match &read_all(session, reads).await?[..] {
        [ReadResult::Children(holders), ReadResult::Created(locked), builds @ ..] if !holders.is_empty() => {
            builds.iter().any(|build| matches!(build, ReadResult::Created(made) if made >= locked))
        }
        _ => false,
    })
}

/// Whether a change to this znode can change the tree. Of the locks, only an image's own shows in it.
pub(super) fn concerns_images(path: &str) -> bool {
    below_images(path).is_some_and(|rest| !rest.split('/').skip(3).any(|step| step == LOCK))
}

/// What is in the `directory` of each parent.
async fn children(
    session: &dyn Session,
    parents: &[ImagePath],
    directory: &str,
) -> Result<Vec<ImagePath>, ZkError> {
    let directories = Vec::from_iter(parents.iter().map(|parent| format!("{}{directory}", parent.0)));
    let listings = read_all(session, directories.iter().cloned().map(Read::Children).collect()).await?;
    let mut paths = Vec::new();
    for (directory, listing) in directories.iter().zip(listings) {
        let ReadResult::Children(names) = listing else { continue };
        let names = names.iter().filter(|name| *name != LOCK || directory == IMAGES);
        paths.extend(names.map(|name| ImagePath(format!("{directory}/{name}"))));
    }
    paths.sort();
    Ok(paths)
}

async fn records(session: &dyn Session, paths: Vec<ImagePath>) -> Result<Vec<ImageRecord>, ZkError> {
    let reads = Vec::from_iter(paths.iter().map(|path| Read::Data(path.0.clone())));
    let found = read_all(session, reads).await?;
    let records = paths.into_iter().zip(found).filter_map(|(path, found)| match found {
        ReadResult::Data { bytes, version, .. } => Some(ImageRecord { path, bytes, version }),
        _ => None,
    });
    Ok(records.collect())
}

async fn read_all(session: &dyn Session, reads: Vec<Read>) -> Result<Vec<ReadResult>, ZkError> {
    let mut found = Vec::new();
    for batch in reads.chunks(READS_AT_ONCE) {
        found.extend(session.read(batch.to_vec()).await?);
    }
    Ok(found)
}
