//! Finding, making and opening the history's file.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use nix::unistd::AccessFlags;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use slipway_driver::Diagnosis;
use slipway_model::config::{History, ZooKeeper};
use slipway_model::time::Time;

const FILE_NAME: &str = "history.sqlite3";
/// The unit's `StateDirectory`. A command has to find it without systemd's help.
const UNITS_DIRECTORY: &str = "/var/lib/slipway";
/// "SLIP", which tells our file from any other database.
const APPLICATION_ID: i32 = 0x534C_4950;
const VERSION: i32 = 1;
/// How long one call waits for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Where the history is unless the configuration says so.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// systemd's state directory, if it has started us.
    pub of_unit: Option<PathBuf>,
    pub of_user: Option<PathBuf>,
}

impl Places {
    pub fn from_environment() -> Self {
        let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let state = absolute("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        // A unit with several state directories has them joined by colons.
        let of_unit = absolute("STATE_DIRECTORY").and_then(|all| std::env::split_paths(&all).next());
        Self { of_unit, of_user: state.map(|state| state.join("slipway")) }
    }

    pub fn for_launcher(&self, settings: &History) -> anyhow::Result<PathBuf> {
        let default = || Some(self.of_unit.as_ref().or(self.of_user.as_ref())?.join(FILE_NAME));
        settings.path.clone().or_else(default).context("there is no home directory; set history.path")
    }

    /// The files that a launcher may have written, the likeliest first.
    pub fn for_reader(&self, settings: &History) -> Vec<PathBuf> {
        let directories = [self.of_unit.as_deref().unwrap_or(Path::new(UNITS_DIRECTORY))].into_iter();
        let defaults = directories.chain(self.of_user.as_deref()).map(|directory| directory.join(FILE_NAME));
        settings.path.clone().map_or_else(|| defaults.collect(), |path| vec![path])
    }
}

/// What `doctor` can tell of the file, without a change to it.
pub fn diagnose(places: &Places, settings: &History) -> Diagnosis {
    let Some(path) = places.for_reader(settings).into_iter().find(|path| path.exists()) else {
        return Diagnosis::ok("file", "this user finds none on this host; a launcher makes it");
    };
    let last = open_for_reading(&path).and_then(|connection| {
        Ok(connection
            .query_one("SELECT max(ended) FROM recordings", [], |row| row.get::<_, Option<f64>>(0))?)
    });
    let subject = path.display().to_string();
    match last {
        Ok(Some(last)) => {
            Diagnosis::ok(subject, format!("it reaches to {}", Time::from_seconds(last).with_date()))
        }
        Ok(None) => Diagnosis::warning(subject, "nothing has been recorded", "see the launcher's log"),
        Err(error) => Diagnosis::warning(
            subject,
            format!("{error:#}"),
            "check history.path, and run this as the launcher's user",
        ),
    }
}

/// A file's device and inode.
pub type Identity = (u64, u64);

pub fn identity(path: &Path) -> std::io::Result<Identity> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}

/// Makes the file if it is missing. One that is not a history of this version is left as it is.
pub fn open_for_writing(path: &Path) -> anyhow::Result<Connection> {
    if !path.try_exists()? {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        // SQLite gives its other files this one's mode.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    }
    let mut connection = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let is_new = is_blank(&connection)?;
    if fs::metadata(path)?.mode() & 0o077 != 0 {
        fs::set_permissions(path, Permissions::from_mode(0o600)).context("cannot make it private")?;
    }
    if is_new {
        connection.pragma_update(None, "auto_vacuum", "incremental")?;
    }
    // With a write-ahead log no report holds up a write, and a crash of the host loses only the last rows.
    connection.execute_batch(
        "PRAGMA journal_mode = wal; PRAGMA synchronous = normal; PRAGMA journal_size_limit = 4194304",
    )?;
    // Writes touch few pages, which the kernel caches too.
    connection.pragma_update(None, "cache_size", 64)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another launcher may have come first.
    if is_blank(&transaction)? {
        transaction.execute_batch(include_str!("schema.sql"))?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", VERSION)?;
    }
    transaction.commit()?;
    Ok(connection)
}

pub fn open_for_reading(path: &Path) -> anyhow::Result<Connection> {
    let connection = open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    ensure!(!is_blank(&connection)?, "it is empty");
    Ok(connection)
}

fn open(path: &Path, flags: OpenFlags) -> anyhow::Result<Connection> {
    // SQLite says only "unable to open database file", and would wait for ever at a pipe.
    ensure!(fs::metadata(path)?.is_file(), "it is not a file");
    let access =
        if flags.contains(OpenFlags::SQLITE_OPEN_READ_WRITE) { AccessFlags::W_OK } else { AccessFlags::R_OK };
    nix::unistd::access(path, access).map_err(std::io::Error::from)?;
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

/// Whether the database has nothing in it. Fails unless it is that, or a history of this version.
fn is_blank(connection: &Connection) -> anyhow::Result<bool> {
    let query =
        "SELECT (SELECT count(*) FROM sqlite_schema), * FROM pragma_application_id, pragma_user_version";
    match connection.query_one(query, [], |row| <(i32, i32, i32)>::try_from(row))? {
        (0, ..) => Ok(true),
        (_, APPLICATION_ID, VERSION) => Ok(false),
        (_, APPLICATION_ID, version) => {
            bail!("it is a history of version {version}, and this release knows {VERSION}")
        }
        _ => bail!("it is another program's database"),
    }
}

/// Whether the error shows our own file to be damaged. A configured path that holds no database may be a mistake, and
/// what it names is not ours to move.
pub fn is_damage(error: &anyhow::Error, settings: &History) -> bool {
    match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DatabaseCorrupt) => true,
        Some(ErrorCode::NotADatabase) => settings.path.is_none(),
        _ => false,
    }
}

/// Whether another process has the file's lock.
pub fn is_locked(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) == Some(ErrorCode::DatabaseBusy)
}

/// Renames a damaged file, so that an admin can still recover its rows. Returns its new name.
pub fn set_aside(path: &Path) -> std::io::Result<PathBuf> {
    let with = |path: &Path, suffix: &str| {
        PathBuf::from(std::ffi::OsString::from_iter([path.as_os_str(), suffix.as_ref()]))
    };
    let aside = with(path, &jiff::Timestamp::now().strftime(".damaged-%Y%m%dT%H%M%S").to_string());
    fs::rename(path, &aside)?;
    for suffix in ["-wal", "-shm"] {
        let _ = fs::rename(with(path, suffix), with(&aside, suffix));
    }
    Ok(aside)
}

/// The tree's servers, as the table `sites` has them.
pub fn servers(tree: &ZooKeeper) -> String {
    serde_json::Value::from_iter(tree.servers.iter().map(|it| format!("{}:{}", it.host, it.port))).to_string()
}

/// The key of the tree's rows. A tree is the same while it keeps its chroot, and its id or one of its servers.
pub fn site(
    connection: &Connection,
    tree: &ZooKeeper,
    tree_id: Option<&str>,
) -> rusqlite::Result<Option<i64>> {
    let query = "SELECT min(site) FROM sites, json_each(servers) AS server
                 WHERE chroot = ?1 AND (tree_id = ?2 OR server.value IN (SELECT value FROM json_each(?3)))";
    connection.prepare_cached(query)?.query_one((tree.root(), tree_id, servers(tree)), |row| row.get(0))
}
