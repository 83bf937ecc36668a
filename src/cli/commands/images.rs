//! The commands that leave word for nodepool-builder.

use anyhow::{Context, ensure};
use slipway_model::time::Time;
use slipway_model::{Document, ImagePath, ImageRecord, Op};
use slipway_zookeeper::Store;

use super::{with_store, znodes};
use crate::cli::print;
use crate::config::Loader;

#[derive(clap::Args)]
pub struct UploadArgs {
    /// The provider's name
    #[arg(long)]
    provider: String,
    /// The image's name
    #[arg(long)]
    image: String,
    /// As in image-list
    #[arg(long)]
    build_id: String,
    /// As in image-list
    #[arg(long)]
    upload_id: String,
}

pub async fn request_build(loader: &Loader, image: &str) -> anyhow::Result<()> {
    let config = loader.load()?;
    let settings = config.diskimages.get(image);
    let settings =
        settings.with_context(|| format!("Trying to build a non disk-image-builder image: {image}"))?;
    ensure!(!settings.paused, "Skipping build request for image {image}; paused");
    let marker = ImagePath::of(image).build_request();
    with_store(loader, async |store| Ok(znodes::ensure(store.session(), &marker).await?)).await
}

pub async fn pause(loader: &Loader, image: &str) -> anyhow::Result<()> {
    with_store(loader, async |store| {
        let path = find(store, image).with_context(|| format!("ZooKeeper has no image {image}"))?;
        Ok(znodes::ensure(store.session(), &path.pause()).await?)
    })
    .await
}

pub async fn unpause(loader: &Loader, image: &str) -> anyhow::Result<()> {
    with_store(loader, async |store| match find(store, image) {
        Some(path) => Ok(znodes::remove(store.session(), &path.pause()).await?),
        None => Ok(()),
    })
    .await
}

fn find<'a>(store: &'a Store, image: &str) -> Option<&'a ImagePath> {
    store.mirror().uploads.tree.images.iter().find(|path| path.image() == image)
}

pub async fn delete_upload(loader: &Loader, args: &UploadArgs) -> anyhow::Result<()> {
    let wanted = [&*args.image, &args.build_id, &args.provider, &args.upload_id];
    with_store(loader, async |store| {
        let mut uploads = store.mirror().uploads.tree.uploads.iter();
        let upload = uploads.find(|ImageRecord { path, .. }| {
            [path.image(), path.build(), path.provider(), path.upload()] == wanted
        });
        match upload.and_then(|upload| Some((upload, upload.facts()?))) {
            None => Ok(print("Image upload not found")?),
            Some((_, facts)) if facts.state == "uploading" => {
                Ok(print("Cannot delete because image upload in progress")?)
            }
            Some((upload, _)) => mark_deleting(store, upload).await,
        }
    })
    .await
}

pub async fn delete_build(loader: &Loader, id: &str) -> anyhow::Result<()> {
    let wanted = id.rsplit_once('-').with_context(|| format!("{id} does not have the form IMAGE-BUILD"))?;
    with_store(loader, async |store| {
        let mut builds = store.mirror().uploads.tree.builds.iter();
        let build = builds.find(|build| (build.path.image(), build.path.build()) == wanted);
        match build.and_then(|build| Some((build, build.facts()?))) {
            None => Ok(print(format!("Build {id} not found"))?),
            Some((_, facts)) if facts.state == "building" => Ok(print("Cannot delete a build in progress")?),
            Some((build, _)) => mark_deleting(store, build).await,
        }
    })
    .await
}

async fn mark_deleting(store: &Store, record: &ImageRecord) -> anyhow::Result<()> {
    let document = Document::new(&record.bytes).map_err(anyhow::Error::msg)?;
    let bytes = document.edit().set("state", "deleting").set("state_time", Time::now()).to_bytes();
    store.session().write(&[Op::Set { path: record.path.0.clone(), bytes, version: record.version }]).await?;
    Ok(())
}
