//! The commands about one provider's whole share: `info`, `erase` and `alien-image-list`.

use std::collections::BTreeSet;

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use slipway_driver::{BuiltImage, NodeId};
use slipway_launcher::bounded;
use slipway_model::records::{Node, NodeState};
use slipway_model::text::line;
use slipway_model::{ImageTree, Mirror};
use slipway_zookeeper::{Session, Store};

use super::{with_store, znodes};
use crate::cli::records::{self, Unavailable};
use crate::cli::{Format, print, snapshot};
use crate::config::Loader;
use crate::observe::tables::{Table, python_json};

const REMOVALS_AT_ONCE: usize = 32;

pub async fn info(loader: &Loader, provider: &str, format: Format) -> anyhow::Result<()> {
    let (images, nodes) = snapshot(loader, |store| {
        let nodes = nodes_of(store.mirror(), provider).map(|(id, node)| {
            let server = node.document.edit().get("external_id");
            // Unlike the other tables, this one spells a null as Python does.
            [json!(id), if format.json { server } else { slipway_pyformat::to_str(&server).into() }]
        });
        let nodes = Table::new([("id", "ID"), ("server_id", "Server ID")], nodes);
        (uploads_by_build(&store.mirror().uploads.tree, provider), nodes)
    })
    .await?;
    Ok(print(if format.json {
        python_json(&json!({"images": images, "nodes": nodes}))
    } else {
        let (images, nodes) = (images.text(), nodes.text());
        format!("ZooKeeper data for provider {provider}\n\nImage data:\n{images}\n\nNodes:\n{nodes}")
    })?)
}

fn nodes_of<'a>(mirror: &'a Mirror, provider: &'a str) -> impl Iterator<Item = (&'a NodeId, &'a Node)> {
    let nodes = mirror.nodes().iter().filter_map(|(id, entry)| Some((id, entry.record()?)));
    nodes.filter(move |(_, node)| *node.provider == *provider)
}

fn uploads_by_build(tree: &ImageTree, provider: &str) -> Table {
    let destinations = tree.destinations.iter().filter(|path| path.provider() == provider);
    let rows = BTreeSet::from_iter(destinations.map(|path| (path.image(), path.build()))).into_iter();
    let rows = rows.map(|(image, build)| {
        let uploads = tree.uploads.iter().filter(|it| {
            (it.path.image(), it.path.build(), it.path.provider()) == (image, build, provider)
                && it.facts().is_some()
        });
        [json!(image), json!(build), Value::from_iter(uploads.map(|it| it.path.upload()))]
    });
    Table::new([("image", "Image Name"), ("build_id", "Build ID"), ("upload_ids", "Upload IDs")], rows)
}

pub async fn erase(loader: &Loader, provider: &str, force: bool) -> anyhow::Result<()> {
    // A bad configuration shows before the question, and the records are read after it.
    loader.load()?;
    if !force && !confirm(provider)? {
        return Ok(print("Aborting. No data erased.")?);
    }
    with_store(loader, async |store| {
        let mirror = store.mirror();
        print(format!("Erasing build data for {provider}..."))?;
        let destinations = mirror.uploads.tree.destinations.iter().filter(|path| path.provider() == provider);
        remove_all(store.session(), destinations.map(|path| path.0.clone())).await?;
        print(format!("Erasing node data for {provider}..."))?;
        let ids = Vec::from_iter(nodes_of(mirror, provider).map(|(id, _)| id.clone()));
        if ids.is_empty() {
            eprintln!("slipway: no node record names the provider {provider}");
        }
        erase_nodes(store, &ids).await
    })
    .await
}

/// A sweep deletes the resource of a node that has no record, so the nodes that someone is using keep theirs.
async fn erase_nodes(store: &mut Store, ids: &[NodeId]) -> anyhow::Result<()> {
    let mut kept = 0;
    for id in ids {
        let not_held = |node: &Node| match node.state {
            NodeState::Hold => Err(Unavailable::Held(id.clone())),
            _ => Ok(()),
        };
        let Err(error) = records::remove_if(store, id, not_held).await else { continue };
        match error.downcast()? {
            Unavailable::Gone(_) => {}
            why => {
                eprintln!("Not erased: {}", line(&why.to_string()));
                kept += 1;
            }
        }
    }
    ensure!(kept == 0, "{kept} of {} nodes were not erased; run this again once they are free", ids.len());
    Ok(())
}

fn confirm(provider: &str) -> anyhow::Result<bool> {
    print("\nWARNING! This action is not reversible!")?;
    crate::cli::confirm(std::io::stdout(), &format!("Erase ZooKeeper data for provider {provider}?"))
}

async fn remove_all(session: &dyn Session, paths: impl Iterator<Item = String>) -> anyhow::Result<()> {
    let removals = stream::iter(paths).map(|path| async move { znodes::remove(session, &path).await });
    Ok(removals.buffer_unordered(REMOVALS_AT_ONCE).try_collect::<()>().await?)
}

pub async fn aliens(loader: &Loader, only: Option<&str>, format: Format) -> anyhow::Result<()> {
    let config = loader.load()?;
    let providers = config.backends.iter().filter(|(name, _)| only.is_none_or(|only| *only == ***name));
    let listings = futures::future::join_all(providers.map(|(name, provider)| async move {
        let backend = provider.backend();
        let images = bounded(backend.built_images()).await;
        let images = images.inspect_err(|error| tracing::warn!("Cannot list the images of {name}: {error}"));
        (name, images.unwrap_or_default())
    }))
    .await;
    // Read second, so that an upload which ends meanwhile does not pass for an alien.
    let tree = snapshot(loader, |store| store.mirror().uploads.tree.clone()).await?;
    let mut rows = Vec::new();
    for (provider, images) in listings {
        let aliens = images.iter().filter(|image| is_alien(image, &tree));
        rows.extend(aliens.map(|image| [json!(provider), json!(image.name), json!(image.id)]));
    }
    let columns = [("provider", "Provider"), ("name", "Name"), ("image_id", "Image ID")];
    format.print(&Table::new(columns, rows)).map(drop)
}

/// Any provider's upload counts, because two providers can see the same images.
fn is_alien(image: &BuiltImage, tree: &ImageTree) -> bool {
    !tree.uploads.iter().any(|upload| {
        upload.facts().is_some_and(|facts| match facts.state.as_str() {
            "ready" => facts.external_id.as_ref() == Some(&image.id),
            // The builder stores the image's id only when the upload has ended.
            "uploading" => {
                upload.path.build() == image.build
                    && image.upload.as_ref().is_none_or(|number| number == upload.path.upload())
            }
            _ => false,
        })
    })
}
