//! Changing the file: merging rows into it, and dropping the oldest.
//!
//! A row holds only what one recording has seen. Merging it with the stored one is how a node's story outlasts a restart,
//! and how two launchers can share a file.

use rusqlite::{Connection, Transaction, TransactionBehavior};
use serde::Serialize;
use slipway_model::time::Time;

use super::file;
use super::rows::{Batch, Recording};

/// What a column becomes when a row is merged. `{new}` is the row's value, and `{old}` the stored one.
fn rule(table: &str, column: &str) -> &'static str {
    match column {
        // These are void once a node is allocated to another request.
        "requested" | "served" | "tenant" | "job" | "event" | "was_spare" if table == "nodes" => {
            "iif(excluded.request != request, {new}, coalesce({new}, {old}))"
        }
        // A launcher that has missed a request's answer takes it for cancelled.
        "outcome" | "ended" if table == "requests" => {
            "iif(excluded.outcome = 'cancelled' AND outcome IN ('failed', 'fulfilled'), {old}, coalesce({new}, {old}))"
        }
        // After a restart a record shows only the time of its present state.
        "accepted" | "ready" | "started" | "finished" | "held" | "deleting" | "mishap" | "mishap_time"
        | "mishap_detail" => "coalesce({old}, {new})",
        "cores_samples" | "cores_sum" | "ram_samples" | "ram_sum" => "{old} + {new}",
        "seen" | "cores_peak" | "ram_peak" | "received_bytes" | "sent_bytes" => {
            "max(coalesce({old}, {new}), coalesce({new}, {old}))"
        }
        "ended_in_gap" => "iif(excluded.ended IS NULL, {old}, NULL)",
        // Only a row that knows its request can tell which of a slot's labels was asked for.
        "label" => "iif(excluded.requested IS NULL, {old}, {new})",
        _ => "coalesce({new}, {old})",
    }
}

/// Returns whether the file lacks the recording's earlier batches, as when an admin has moved the file that has them.
pub fn add(
    connection: &mut Connection,
    Batch { recording, is_first, requests, nodes }: &Batch,
) -> anyhow::Result<bool> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let site = add_site(&transaction, recording)?;
    let (id, ended) = (recording.id.to_string(), recording.ended.seconds());
    let renew = "UPDATE recordings SET ended = ?, is_over = ? WHERE id = ?";
    let is_new = transaction.prepare_cached(renew)?.execute((ended, recording.is_over, &id))? == 0;
    if is_new {
        let began = if *is_first { recording.began.seconds() } else { ended };
        transaction.execute(
            "INSERT INTO recordings VALUES (?, ?, ?, ?, ?)",
            (site, id, began, ended, recording.is_over),
        )?;
    }
    upsert(&transaction, "requests", site, requests)?;
    upsert(&transaction, "nodes", site, nodes)?;
    if *is_first {
        // What the recording has not found went while nobody looked: at some time after the last one's end.
        let last_end = "max(seen, coalesce((SELECT max(min(ended, ?2)) FROM recordings WHERE site = ?1 AND began < ?2), seen))";
        for (table, mark) in [("requests", "outcome = 'unknown'"), ("nodes", "ended_in_gap = 1")] {
            let close = format!(
                "UPDATE {table} SET {mark}, ended = {last_end} WHERE ended IS NULL AND site = ?1 AND seen < ?2"
            );
            transaction.execute(&close, (site, recording.began.seconds()))?;
        }
    }
    transaction.commit()?;
    Ok(is_new && !is_first)
}

/// Returns the key of the recording's tree.
fn add_site(transaction: &Transaction, Recording { tree, tree_id, .. }: &Recording) -> rusqlite::Result<i64> {
    let known = file::site(transaction, tree, tree_id.as_deref())?;
    let mut insert =
        transaction.prepare_cached("INSERT OR REPLACE INTO sites VALUES (?, ?, ?, ?) RETURNING site")?;
    insert.query_one((known, tree.root(), file::servers(tree), tree_id.as_deref()), |row| row.get(0))
}

fn upsert(transaction: &Transaction, table: &str, site: i64, rows: &[impl Serialize]) -> anyhow::Result<()> {
    let Some(first) = rows.first() else { return Ok(()) };
    let names = serde_rusqlite::to_params_named(first)?;
    let columns = Vec::from_iter(names.iter().map(|(name, _)| name.trim_start_matches(':')));
    let assignment = |column: &&str| {
        let rule =
            rule(table, column).replace("{old}", column).replace("{new}", &format!("excluded.{column}"));
        format!("{column} = {rule}")
    };
    // Setting a column of the key, even to itself, would rewrite its index.
    let assignments = columns.iter().filter(|column| !["id", "created"].contains(column)).map(assignment);
    let mut statement = transaction.prepare_cached(&format!(
        "INSERT INTO {table} (site, {}) VALUES ({site}, :{}) ON CONFLICT DO UPDATE SET {}",
        columns.join(", "),
        columns.join(", :"),
        Vec::from_iter(assignments).join(", "),
    ))?;
    for row in rows {
        statement.execute(&*serde_rusqlite::to_params_named(row)?.to_slice())?;
    }
    Ok(())
}

/// Drops what ended before `time`, of one site or of all. The recordings are cut too, so that reports show a gap.
pub fn forget_before(connection: &mut Connection, site: Option<i64>, time: Time) -> rusqlite::Result<()> {
    /// In parts, each a transaction, so that the write-ahead log stays small.
    const ROWS_AT_ONCE: usize = 5000;
    const OF_SITE: &str = "site = coalesce(?2, site)";
    let run = |statement: String| connection.execute(&statement, (time.seconds(), site));
    run(format!("DELETE FROM recordings WHERE ended < ?1 AND {OF_SITE}"))?;
    run(format!("UPDATE recordings SET began = ?1 WHERE began < ?1 AND {OF_SITE}"))?;
    for table in ["requests", "nodes"] {
        let oldest = format!("SELECT rowid FROM {table} WHERE ended < ?1 AND {OF_SITE} LIMIT {ROWS_AT_ONCE}");
        while run(format!("DELETE FROM {table} WHERE rowid IN ({oldest})"))? > 0 {}
    }
    Ok(())
}

/// Drops the oldest rows that have ended, until a tenth of `bytes` is free for the next batch.
pub fn shrink_to(connection: &mut Connection, bytes: u64) -> rusqlite::Result<()> {
    const SIZES: &str = "SELECT (page_count - freelist_count) * page_size, page_count * page_size
                         FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    /// The end of the row that has about a fiftieth of the bound before it.
    const CUT: &str = "SELECT max(ended) FROM (SELECT ended FROM requests WHERE ended NOT NULL
                       UNION ALL SELECT ended FROM nodes WHERE ended NOT NULL ORDER BY ended LIMIT ?)";
    const BYTES_PER_ROW: i64 = 300;
    let most = i64::try_from(bytes).unwrap_or(i64::MAX);
    loop {
        let (used, whole) =
            connection.prepare_cached(SIZES)?.query_one([], |row| <(i64, i64)>::try_from(row))?;
        let cut: Option<f64> = match used > most / 10 * 9 {
            true => connection.query_one(CUT, [most / 50 / BYTES_PER_ROW], |row| row.get(0))?,
            false => None,
        };
        match cut {
            Some(cut) => forget_before(connection, None, Time::from_seconds(cut + 0.001))?,
            None if whole > most && whole > used => {
                // Each step frees one page.
                return connection.pragma_query(None, "incremental_vacuum", |_| Ok(()));
            }
            None => return Ok(()),
        }
    }
}
