//! ZooKeeper's data, with its rules for one operation and for a transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;
use slipway_model::{Mode, Op, OpResult, Read, ReadResult, Rejection, ZkError};

#[derive(Clone, Default)]
pub struct Znode {
    pub bytes: Arc<[u8]>,
    /// The parsed record of a request or a node, for the judge and Zuul. Otherwise null.
    pub record: Arc<Value>,
    pub version: i32,
    /// The session, if it is ephemeral.
    pub owner: Option<u64>,
    /// How many children were ever made, which numbers the next.
    sequence: u32,
}

#[derive(Default)]
pub struct Tree {
    znodes: BTreeMap<String, Znode>,
}

/// The znodes that a transaction touched, each as it was before.
pub type Undo = Vec<(String, Option<Znode>)>;

impl Tree {
    pub fn get(&self, path: &str) -> Option<&Znode> {
        self.znodes.get(path)
    }

    pub fn below<'a>(&'a self, path: &str) -> impl Iterator<Item = (&'a str, &'a Znode)> + use<'a> {
        let prefix = path.len() + 1;
        // '0' is the character after '/'.
        self.znodes
            .range(format!("{path}/")..format!("{path}0"))
            .map(move |(path, znode)| (&path[prefix..], znode))
    }

    pub fn children<'a>(&'a self, path: &str) -> impl Iterator<Item = (&'a str, &'a Znode)> + use<'a> {
        self.below(path).filter(|(name, _)| !name.contains('/'))
    }

    /// What a backup holds: no session survives a restore, so it has no ephemeral znodes.
    pub fn snapshot(&self) -> Self {
        let persistent = self.znodes.iter().filter(|(_, znode)| znode.owner.is_none());
        Self { znodes: persistent.map(|(path, znode)| (path.clone(), znode.clone())).collect() }
    }

    pub fn owned_by(&self, session: u64) -> BTreeSet<String> {
        self.znodes
            .iter()
            .filter(|(_, znode)| znode.owner == Some(session))
            .map(|(path, _)| path.clone())
            .collect()
    }

    pub fn read(&self, session: u64, read: &Read) -> ReadResult {
        let (Read::Data(path) | Read::Children(path) | Read::Created(path) | Read::NextSequence(path)) = read;
        match (self.get(path), read) {
            (None, _) => ReadResult::Missing,
            // Only the builder's records are asked for their age, and there is no builder here.
            (Some(_), Read::Created(_)) => ReadResult::Denied,
            (Some(it), Read::NextSequence(_)) => ReadResult::NextSequence(it.sequence.into()),
            (Some(it), Read::Data(_)) => ReadResult::Data {
                bytes: it.bytes.to_vec(),
                version: it.version,
                ours: it.owner == Some(session),
            },
            (Some(_), Read::Children(_)) => {
                ReadResult::Children(self.children(path).map(|(name, _)| name.into()).collect())
            }
        }
    }

    pub fn write(&mut self, session: u64, ops: &[Op]) -> Result<(Vec<OpResult>, Undo), ZkError> {
        let (mut results, mut undo, mut parents) = (Vec::new(), Undo::new(), Vec::new());
        for op in ops {
            match self.apply(session, op, &mut undo, &mut parents) {
                Ok(done) => results.push(done),
                Err(rejection) => {
                    self.roll_back(undo, parents);
                    return Err(ZkError::Rejected { path: op.path().to_owned(), rejection });
                }
            }
        }
        Ok((results, undo))
    }

    fn roll_back(&mut self, undo: Undo, sequences: Vec<(String, u32)>) {
        for (path, before) in undo.into_iter().rev() {
            self.znodes.remove(&path);
            self.znodes.extend(before.map(|before| (path, before)));
        }
        for (parent, sequence) in sequences.into_iter().rev() {
            self.znodes.entry(parent).and_modify(|parent| parent.sequence = sequence);
        }
    }

    fn apply(
        &mut self,
        session: u64,
        op: &Op,
        undo: &mut Undo,
        sequences: &mut Vec<(String, u32)>,
    ) -> Result<OpResult, Rejection> {
        let expect = |version: Option<i32>| match self.get(op.path()) {
            None => Err(Rejection::Missing),
            Some(found) if version.is_some_and(|version| version != found.version) => Err(Rejection::Changed),
            Some(found) => Ok(found.clone()),
        };
        let (path, after, done) = match op {
            Op::Check { version, .. } => return expect(*version).map(|_| OpResult::Other),
            Op::Set { path, bytes, version } => {
                let before = expect(Some(*version))?;
                (
                    path.clone(),
                    Some(Znode { version: before.version + 1, ..holding(path, bytes, before) }),
                    OpResult::Other,
                )
            }
            Op::Delete { path, version } => match (expect(*version)?, self.below(path).next()) {
                (_, Some(_)) => return Err(Rejection::NotEmpty),
                (_, None) => (path.clone(), None, OpResult::Other),
            },
            Op::Create { path, bytes, mode } => {
                let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
                let mut path = path.clone();
                if !parent.is_empty() {
                    let found = self.znodes.get_mut(parent).ok_or(Rejection::Missing)?;
                    if matches!(mode, Mode::PersistentSequential | Mode::EphemeralSequential) {
                        path += &format!("{:010}", found.sequence);
                    }
                    sequences.push((parent.to_owned(), found.sequence));
                    found.sequence += 1;
                }
                if self.znodes.contains_key(&path) {
                    return Err(Rejection::Exists);
                }
                let blank = Znode { owner: mode.is_ephemeral().then_some(session), ..Znode::default() };
                (path.clone(), Some(holding(&path, bytes, blank)), OpResult::Created(path))
            }
        };
        undo.push((path.clone(), self.znodes.remove(&path)));
        self.znodes.extend(after.map(|after| (path, after)));
        Ok(done)
    }
}

fn holding(path: &str, bytes: &[u8], znode: Znode) -> Znode {
    let is_record = path.starts_with("/nodepool/nodes/") || path.starts_with("/nodepool/requests/");
    let record = is_record.then(|| serde_json::from_slice(bytes).ok()).flatten().unwrap_or_default();
    Znode { bytes: bytes.into(), record: Arc::new(record), ..znode }
}
