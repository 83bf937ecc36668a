//! Changes to znodes that take no lock.

use slipway_model::{Op, Read, ReadResult, Rejection, ZkError};
use slipway_zookeeper::Session;

/// Makes the znode and its ancestors, as far as they are missing.
pub async fn ensure(session: &dyn Session, path: &str) -> Result<(), ZkError> {
    let ancestors = path.match_indices('/').skip(1).map(|(end, _)| &path[..end]);
    for made in Vec::from_iter(ancestors.chain([path]).map(|path| session.write(&[Op::mkdir(path)]))) {
        match made.await {
            Ok(_) | Err(ZkError::Rejected { rejection: Rejection::Exists, .. }) => {}
            Err(fault) => return Err(fault),
        }
    }
    Ok(())
}

/// Removes the znode and all below it in one step, so that nobody can lock what is half gone.
pub async fn remove(session: &dyn Session, root: &str) -> Result<(), ZkError> {
    loop {
        let (mut deletions, mut level) = (Vec::new(), vec![root.to_owned()]);
        while !level.is_empty() {
            let listings = session.read(level.iter().cloned().map(Read::Children).collect()).await?;
            for (path, listing) in std::mem::take(&mut level).into_iter().zip(listings) {
                match listing {
                    ReadResult::Children(names) => {
                        level.extend(names.iter().map(|name| format!("{path}/{name}")))
                    }
                    ReadResult::Missing => continue,
                    _ => {
                        return Err(ZkError::Rejected {
                            path,
                            rejection: Rejection::Other("we may not read it".into()),
                        });
                    }
                }
                deletions.push(Op::delete(path));
            }
        }
        if deletions.is_empty() {
            return Ok(());
        }
        deletions.reverse();
        match session.write(&deletions).await {
            Err(ZkError::Rejected { rejection: Rejection::Missing | Rejection::NotEmpty, .. }) => {}
            result => return result.map(drop),
        }
    }
}
