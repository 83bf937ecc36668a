//! Nodepool's commands that work on ZooKeeper. As there, "not found" and "cannot" go to standard output, with
//! status 0.

mod backup;
mod images;
mod nodes;
mod providers;
mod znodes;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use slipway_zookeeper::{AccessMode, Store};

use super::{Format, snapshot};
use crate::config::Loader;
use crate::observe::tables::{HoldEnds, Listing};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the nodes
    List {
        /// Show all columns
        #[arg(long)]
        detail: bool,
        /// Show when each hold ends
        #[arg(long)]
        hold_ends: bool,
        #[command(flatten)]
        filter: nodes::Filter,
        #[command(flatten)]
        format: Format,
    },
    /// List the requests
    RequestList(Format),
    /// Have a node deleted
    Delete {
        /// The node
        id: String,
        /// Delete it here and now, with this host's credentials
        #[arg(long)]
        now: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Keep a node from jobs and from deletion
    Hold(nodes::HoldArgs),
    /// Show a provider's uploads and nodes
    Info {
        /// The provider's name
        provider: String,
        #[command(flatten)]
        format: Format,
    },
    /// Remove the records of a provider's uploads and nodes, and leave its backend alone
    Erase {
        /// The provider's name
        provider: String,
        /// Don't ask first
        #[arg(long)]
        force: bool,
    },
    /// List the builder's uploads
    ImageList(Format),
    /// List the builder's builds
    DibImageList(Format),
    /// List the images, with their pauses and build requests
    ImageStatus(Format),
    /// List the builder's images that a cloud has and ZooKeeper does not
    AlienImageList {
        /// Only this provider's
        provider: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Ask the builder for a new build
    ImageBuild {
        /// The image's name
        image: String,
    },
    /// Stop the builder from building an image
    ImagePause {
        /// The image's name
        image: String,
    },
    /// Let the builder build an image again
    ImageUnpause {
        /// The image's name
        image: String,
    },
    /// Have the builder delete an upload
    ImageDelete(images::UploadArgs),
    /// Have the builder delete a build and its uploads
    DibImageDelete {
        /// IMAGE-BUILD, as in dib-image-list
        id: String,
    },
    /// Save the builder's records to a file
    ExportImageData {
        /// The file to write
        path: PathBuf,
    },
    /// Restore the builder's records from a file
    ImportImageData {
        /// A file that export-image-data wrote
        path: PathBuf,
    },
}

impl Command {
    pub(super) async fn run(self, loader: &Loader) -> anyhow::Result<ExitCode> {
        match self {
            Self::List { detail, hold_ends, filter, format } => {
                let holds = hold_ends.then(|| loader.load()).transpose()?.map(|it| HoldEnds::under(&it));
                list(loader, Listing::Nodes { filter: filter.into(), detail, holds }, format).await
            }
            Self::RequestList(format) => list(loader, Listing::Requests, format).await,
            Self::ImageList(format) => list(loader, Listing::Uploads, format).await,
            Self::DibImageList(format) => list(loader, Listing::Builds, format).await,
            Self::ImageStatus(format) => list(loader, Listing::ImageStatus, format).await,
            Self::Delete { id, now: true, format } => nodes::delete_now(loader, &id, format).await,
            Self::Delete { id, now: false, format } => nodes::delete(loader, &id, format).await,
            Self::Hold(args) => nodes::hold(loader, args).await,
            Self::Info { provider, format } => providers::info(loader, &provider, format).await,
            Self::Erase { provider, force } => providers::erase(loader, &provider, force).await,
            Self::AlienImageList { provider, format } => {
                providers::aliens(loader, provider.as_deref(), format).await
            }
            Self::ImageBuild { image } => images::request_build(loader, &image).await,
            Self::ImagePause { image } => images::pause(loader, &image).await,
            Self::ImageUnpause { image } => images::unpause(loader, &image).await,
            Self::ImageDelete(upload) => images::delete_upload(loader, &upload).await,
            Self::DibImageDelete { id } => images::delete_build(loader, &id).await,
            Self::ExportImageData { path } => backup::export(loader, &path).await,
            Self::ImportImageData { path } => backup::import(loader, &path).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(loader: &Loader, listing: Listing, format: Format) -> anyhow::Result<()> {
    format.print(&snapshot(loader, |store| listing.table(store.mirror())).await?).map(drop)
}

/// None of these commands needs the launcher's directories made.
async fn with_store(
    loader: &Loader,
    work: impl AsyncFnOnce(&mut Store) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    super::with_store(loader, AccessMode::ReadOnly, work).await
}
