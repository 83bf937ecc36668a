//! Backs up, wipes and restores one site's chroot.

use std::collections::BTreeMap;

use zookeeper_client::CreateMode;

use crate::harness::Zuul;

const NODES: &str = "/nodepool/nodes";

/// The data of persistent znodes, by path.
pub type Snapshot = BTreeMap<String, Vec<u8>>;

/// Parents come before their children.
async fn paths(zuul: &Zuul) -> Vec<String> {
    let (mut found, mut unread) = (Vec::new(), vec!["/nodepool".to_owned(), "/slipway".to_owned()]);
    while let Some(path) = unread.pop() {
        unread.extend(zuul.children(&path).await.iter().map(|child| format!("{path}/{child}")));
        found.push(path);
    }
    found
}

pub async fn snapshot(zuul: &Zuul) -> Snapshot {
    let mut snapshot = Snapshot::new();
    for path in paths(zuul).await {
        let persistent = zuul.raw(&path).await.filter(|(_, stat)| stat.ephemeral_owner == 0);
        snapshot.extend(persistent.map(|(data, _)| (path, data)));
    }
    snapshot
}

/// No launcher may be running.
pub async fn wipe(zuul: &Zuul) {
    for path in paths(zuul).await.iter().rev() {
        zuul.delete(path).await;
    }
}

/// Fills an empty chroot. The next node id is the one after the snapshot's last.
pub async fn restore(zuul: &Zuul, snapshot: &Snapshot) {
    for (path, data) in snapshot {
        zuul.create(path, data, CreateMode::Persistent).await;
    }
    let ids = zuul.children(NODES).await;
    for _ in ids.len()..=ids.last().unwrap().parse().unwrap() {
        zuul.delete(&zuul.create(&format!("{NODES}/gap"), b"", CreateMode::Persistent).await).await;
    }
}
