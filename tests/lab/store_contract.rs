//! One contract for the real ZooKeeper and the simulation's, so that the two cannot drift.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use slipway::config::{Text, Texts};
use slipway_model::{Mode, Op, OpResult, Read, ReadResult, Rejection, ZkError, config};
use slipway_simulation::ensemble::Ensemble;
use slipway_zookeeper::{Connector, Event, ZooKeeper};

use crate::harness::Site;

fn create(path: &str, mode: Mode) -> Op {
    Op::Create { path: path.into(), bytes: b"old".into(), mode }
}

fn set(path: &str, version: i32) -> Op {
    Op::Set { path: path.into(), bytes: b"new".into(), version }
}

async fn keeps_the_contract(connector: &dyn Connector, settings: &config::ZooKeeper) {
    let (us, them) = (connector.connect(settings).await.unwrap(), connector.connect(settings).await.unwrap());
    let data = |path: &str| us.read(vec![Read::Data(path.into())]).map(|found| found.unwrap().remove(0));
    us.write(&[Op::mkdir("/a"), create("/a/b", Mode::Persistent)]).await.unwrap();

    // A rejection names its operation, and undoes those before it.
    for (op, rejection) in [
        (Op::mkdir("/a/b"), Rejection::Exists),
        (Op::mkdir("/a/x/y"), Rejection::Missing),
        (set("/a/x", 0), Rejection::Missing),
        (set("/a/b", 0), Rejection::Changed),
        (Op::Check { path: "/a/b".into(), version: Some(0) }, Rejection::Changed),
        (Op::Delete { path: "/a/b".into(), version: Some(7) }, Rejection::Changed),
        (Op::delete("/a"), Rejection::NotEmpty),
    ] {
        let expected = Err(ZkError::Rejected { path: op.path().into(), rejection });
        assert_eq!(
            us.write(&[set("/a/b", 0), create("/a/n", Mode::PersistentSequential), op]).await,
            expected
        );
    }
    assert_eq!(data("/a/b").await, ReadResult::Data { bytes: b"old".into(), version: 0, ours: false });

    // Numbers count all children ever made, and start again in a new directory. Locks depend on that.
    let numbered = || create("/a/n", Mode::EphemeralSequential);
    assert_eq!(us.write(&[numbered()]).await.unwrap(), [OpResult::Created("/a/n0000000001".into())]);
    assert!(matches!(data("/a/n0000000001").await, ReadResult::Data { ours: true, .. }));
    us.write(&[Op::mkdir("/a/c"), Op::delete("/a/c")]).await.unwrap();
    let next = us.read(vec![Read::NextSequence("/a".into()), Read::NextSequence("/x".into())]);
    assert_eq!(next.await.unwrap(), [ReadResult::NextSequence(3), ReadResult::Missing]);
    let renew = [Op::delete("/a/b"), Op::delete("/a/n0000000001"), Op::delete("/a"), Op::mkdir("/a")];
    us.write(&renew).await.unwrap();
    us.write(&[create("/a/first", Mode::Ephemeral)]).await.unwrap();
    assert_eq!(them.write(&[numbered()]).await.unwrap(), [OpResult::Created("/a/n0000000001".into())]);

    // Calls take effect in the order made, awaited or not, and an event is ready before the reply that shows it.
    let mut events = us.watch(&["/a"]).await.unwrap();
    assert!(matches!(data("/a/n0000000001").await, ReadResult::Data { ours: false, .. }));
    drop(us.write(&[set("/a/first", 0)]));
    assert_eq!(data("/a/first").await, ReadResult::Data { bytes: b"new".into(), version: 1, ours: true });
    assert_eq!(events.next().now_or_never(), Some(Some(Event::Changed("/a/first".into()))));

    // Each operation that writes has one event, however alike they are, and a refused transaction has none.
    let check = Op::Check { path: "/a/first".into(), version: None };
    us.write(&[set("/a/first", 1), Op::mkdir("/a")]).await.unwrap_err();
    us.write(&[set("/a/first", 1), check, set("/a/first", 2), Op::mkdir("/a/d"), Op::delete("/a/d")])
        .await
        .unwrap();
    let heard = Vec::from_iter(std::iter::from_fn(|| events.next().now_or_never()?));
    assert_eq!(heard, ["/a/first", "/a/first", "/a/d", "/a/d"].map(|path| Event::Changed(path.into())));

    // A session's end takes its ephemerals along, and watchers hear of it.
    them.close().await;
    assert_eq!(events.next().await, Some(Event::Changed("/a/n0000000001".into())));
    let listings = us.read(vec![Read::Children("/a".into()), Read::Children("/gone".into())]).await.unwrap();
    assert_eq!(listings, [ReadResult::Children(vec!["first".into()]), ReadResult::Missing]);
}

fn settings(site: &Site) -> config::ZooKeeper {
    let main = Text { name: "lab".into(), contents: site.zookeeper_settings() };
    Texts { main, secure: None }.parse(&[], &[]).0.unwrap().config.zookeeper
}

#[tokio::test]
async fn the_real_zookeeper_keeps_the_contract() {
    keeps_the_contract(&ZooKeeper::FOR_DAEMON, &settings(&Site::new().await)).await;
}

#[tokio::test]
async fn the_packet_limit_refuses_a_write_and_spares_replies_and_the_session() {
    let site = Site::new().await;
    // The server can take seconds over one of these, and the client hangs up after two fifths of this.
    let settings = config::ZooKeeper { timeout: Duration::from_secs(40), ..settings(&site) };
    let session = ZooKeeper::FOR_DAEMON.connect(&settings).await.unwrap();
    let long = |number: usize| Op::mkdir(format!("/a/{number:010000}"));
    session.write(&[Op::mkdir("/a")]).await.unwrap();
    let rejection = session.write(&Vec::from_iter((0..110).map(long))).await.unwrap_err().to_string();
    assert!(rejection.ends_with("the write is larger than 1000000 bytes"));
    for first in (0..450).step_by(90) {
        session.write(&Vec::from_iter((first..first + 90).map(long))).await.unwrap();
    }
    let listing = session.read(vec![Read::Children("/a".into())]).await.unwrap();
    assert!(matches!(&listing[0], ReadResult::Children(names) if names.len() == 450));
}

#[tokio::test]
async fn the_simulations_zookeeper_keeps_the_contract() {
    keeps_the_contract(&Ensemble::calm(), &config::ZooKeeper::default()).await;
}
