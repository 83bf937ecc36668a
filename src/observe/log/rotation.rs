//! Rotates a log as Python 3.11's handlers do, so that a site's backups keep their names and their number.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{bail, ensure};
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use jiff::{Span, Zoned};

/// A rotating handler's arguments. A negative number counts as 0.
#[derive(Default)]
pub(super) struct Settings {
    pub max_bytes: Option<i64>,
    pub backups: Option<i64>,
    pub when: Option<String>,
    pub interval: Option<i64>,
    pub utc: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rotation {
    BySize {
        max_bytes: u64,
        backups: u64,
    },
    /// Rotation by time. With 0 `backups`, all are kept.
    ByTime {
        schedule: Schedule,
        backups: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Schedule {
    when: When,
    interval: i64,
    utc: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Seconds,
    Minutes,
    Hours,
    Days,
    Midnight,
    /// At the end of that day.
    Weekly(Weekday),
}

impl Settings {
    /// The rotation by size. `None` if Python would never rotate.
    pub fn by_size(&self) -> Option<Rotation> {
        let (max_bytes, backups) = (count(self.max_bytes), count(self.backups));
        (max_bytes > 0 && backups > 0).then_some(Rotation::BySize { max_bytes, backups })
    }

    pub fn by_time(&self) -> anyhow::Result<Rotation> {
        let written = self.when.as_deref().unwrap_or("H");
        let when = match written.to_uppercase().as_bytes() {
            b"S" => When::Seconds,
            b"M" => When::Minutes,
            b"H" => When::Hours,
            b"D" => When::Days,
            b"MIDNIGHT" => When::Midnight,
            [b'W', day @ b'0'..=b'6'] => When::Weekly(Weekday::Monday.wrapping_add(i64::from(day - b'0'))),
            _ => bail!("when: expected S, M, H, D, midnight or W0 to W6, found {written:?}"),
        };
        let interval = self.interval.unwrap_or(1);
        ensure!(interval > 0, "interval: expected 1 or more, found {interval}");
        let schedule = Schedule { when, interval, utc: self.utc.unwrap_or(false) };
        Ok(Rotation::ByTime { schedule, backups: count(self.backups) })
    }
}

fn count(written: Option<i64>) -> u64 {
    written.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

impl Schedule {
    /// The period's length. `None` if it is longer than the calendar.
    fn length(self) -> Option<Span> {
        let (span, interval) = (Span::new(), self.interval);
        let length = match self.when {
            When::Seconds => span.try_seconds(interval),
            When::Minutes => span.try_minutes(interval),
            When::Hours => span.try_hours(interval),
            When::Days => span.try_hours(interval.saturating_mul(24)),
            When::Midnight => span.try_days(interval),
            When::Weekly(_) => span.try_weeks(interval),
        };
        length.ok()
    }

    /// The end of the period that begins at `start`.
    fn end(self, start: &Zoned) -> Option<Zoned> {
        let start = if self.utc { start.with_time_zone(TimeZone::UTC) } else { start.clone() };
        let end = match self.when {
            When::Midnight => start.tomorrow().and_then(|day| day.start_of_day()),
            When::Weekly(last) => start.nth_weekday(1, last.next()).and_then(|day| day.start_of_day()),
            _ => start.checked_add(self.length()?),
        };
        end.ok()
    }

    /// A backup is named for the start of its period.
    fn suffix(self, end: &Zoned) -> String {
        let start = self.length().map_or_else(|| end.clone(), |length| end.saturating_sub(length));
        let format = match self.when {
            When::Seconds => "%Y-%m-%d_%H-%M-%S",
            When::Minutes => "%Y-%m-%d_%H-%M",
            When::Hours => "%Y-%m-%d_%H",
            When::Days | When::Midnight | When::Weekly(_) => "%Y-%m-%d",
        };
        start.strftime(format).to_string()
    }
}

pub(super) struct Rotator {
    rotation: Rotation,
    period_end: Option<Zoned>,
}

impl Rotator {
    pub fn new(rotation: Rotation, last_written: &Zoned) -> Self {
        let period_end = match rotation {
            Rotation::BySize { .. } => None,
            Rotation::ByTime { schedule, .. } => schedule.end(last_written),
        };
        Self { rotation, period_end }
    }

    /// Only moves the file away. The next write makes a new one.
    pub fn rotate_if_due(&mut self, log: &Path, coming: u64, now: &Zoned) -> io::Result<()> {
        let size = || log.metadata().ok().filter(fs::Metadata::is_file).map_or(0, |found| found.len());
        match self.rotation {
            Rotation::BySize { max_bytes, backups } => match size() {
                size if size > 0 && size + coming >= max_bytes => shift(log, backups),
                _ => Ok(()),
            },
            Rotation::ByTime { schedule, backups } => {
                let Some(end) = self.period_end.take_if(|end| *end <= *now) else { return Ok(()) };
                self.period_end = schedule.end(now);
                let suffix = schedule.suffix(&end);
                // A clock that went back, or another process, may have used the name. Its lines must not be lost.
                if size() == 0 || backup(log, &suffix).exists() {
                    return Ok(());
                }
                fs::rename(log, backup(log, &suffix))?;
                if backups > 0 { prune(log, &suffix, backups) } else { Ok(()) }
            }
        }
    }
}

fn backup(log: &Path, suffix: impl ToString) -> PathBuf {
    log.with_added_extension(suffix.to_string())
}

/// Stops at the first free number, so that trying again after a failure costs no further backup.
fn shift(log: &Path, backups: u64) -> io::Result<()> {
    let last = (1..backups).find(|number| !backup(log, number).exists()).unwrap_or(backups);
    for number in (1..last).rev() {
        fs::rename(backup(log, number), backup(log, number + 1))?;
    }
    fs::rename(log, backup(log, 1))
}

/// Keeps the newest of the files whose suffix has the form of `sample`. A further extension, such as `.gz`, may follow.
fn prune(log: &Path, sample: &str, backups: u64) -> io::Result<()> {
    let form = |text: &str| text.replace(|it: char| it.is_ascii_digit(), "0");
    let log = std::path::absolute(log)?;
    let (Some(directory), Some(name)) = (log.parent(), log.file_name()) else { return Ok(()) };
    let prefix = format!("{}.", name.to_string_lossy());
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        let suffix = name.to_str().and_then(|name| name.strip_prefix(&prefix)?.split('.').next());
        if suffix.is_some_and(|suffix| form(suffix) == form(sample)) {
            found.push(name);
        }
    }
    found.sort();
    let kept = usize::try_from(backups).unwrap_or(usize::MAX);
    found.iter().rev().skip(kept).try_for_each(|name| fs::remove_file(directory.join(name)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::io::Write;

    use super::*;

    fn time(text: &str) -> Zoned {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        text.parse::<jiff::civil::DateTime>().unwrap().to_zoned(zone).unwrap()
    }

    fn timed(when: &str, interval: i64, utc: bool) -> Rotation {
        let (when, interval, utc) = (Some(when.to_owned()), Some(interval), Some(utc));
        Settings { when, interval, utc, backups: Some(2), max_bytes: None }.by_time().unwrap()
    }

    /// Logs each text at its time, into a directory that has `files`. Gives each file as `name=content`.
    fn files_after(rotation: Rotation, files: &[&str], lines: &[(&str, &str)]) -> String {
        let directory = tempfile::tempdir().unwrap();
        files.iter().for_each(|name| fs::write(directory.path().join(name), "old").unwrap());
        let (log, mut rotator) = (directory.path().join("a.log"), Rotator::new(rotation, &time(lines[0].0)));
        for (at, text) in lines {
            rotator.rotate_if_due(&log, text.len() as u64, &time(at)).unwrap();
            fs::File::options()
                .create(true)
                .append(true)
                .open(&log)
                .unwrap()
                .write_all(text.as_bytes())
                .unwrap();
        }
        let read = |entry: fs::DirEntry| (entry.file_name(), fs::read_to_string(entry.path()).unwrap());
        let all = BTreeMap::from_iter(fs::read_dir(&directory).unwrap().flatten().map(read));
        Vec::from_iter(all.iter().map(|(name, text)| format!("{}={text}", name.display()))).join(" ")
    }

    #[test]
    fn by_size_the_backups_move_up_and_the_oldest_goes() {
        let lines = ["too long", "aa", "bb", "cc", "dd", "ee", "ff", "gg"].map(|text| ("2031-04-05", text));
        assert_eq!(
            files_after(Rotation::BySize { max_bytes: 6, backups: 2 }, &["a.log.3"], &lines),
            "a.log=gg a.log.1=eeff a.log.2=ccdd a.log.3=old"
        );
    }

    #[test]
    fn by_time_a_period_ends_and_is_named_as_in_python() {
        // The 29th is a Saturday, and summer time begins the next day.
        for (when, interval, utc, last_moment, end, suffix) in [
            ("s", 30, false, "03-29T10:20:59", "03-29T10:21:00", "03-29_10-20-30"),
            ("M", 1, false, "03-29T10:21:29", "03-29T10:21:30", "03-29_10-20"),
            ("H", 8, true, "03-29T18:20:29", "03-29T18:20:30", "03-29_09"),
            ("D", 1, false, "03-30T11:20:29", "03-30T11:20:30", "03-29"),
            ("midnight", 1, false, "03-29T23:59:59", "03-30T00:00:00", "03-29"),
            ("midnight", 1, true, "03-30T00:59:59", "03-30T01:00:00", "03-29"),
            ("W5", 1, false, "03-29T23:59:59", "03-30T00:00:00", "03-23"),
            ("W0", 1, false, "03-31T23:59:59", "04-01T00:00:00", "03-25"),
        ] {
            let times = ["03-29T10:20:30", last_moment, end].map(|it| format!("2031-{it}"));
            let lines = [(&*times[0], "a"), (&times[1], "b"), (&times[2], "c")];
            let found = files_after(timed(when, interval, utc), &[], &lines);
            assert_eq!(found, format!("a.log=c a.log.2031-{suffix}=ab"), "{when}");
        }
    }

    #[test]
    fn by_time_only_the_oldest_backups_of_this_log_go_and_none_is_overwritten() {
        let files =
            ["a.log.1", "a.log.2031-04-01.gz", "a.log.2031-04-02", "a.log.2031-04-05", "b.log.2031-04-01"];
        let lines = [("2031-04-05", "a"), ("2031-04-06", "b"), ("2031-04-09", "c")];
        assert_eq!(
            files_after(timed("midnight", 1, false), &files, &lines),
            "a.log=c a.log.1=old a.log.2031-04-05=old a.log.2031-04-06=ab b.log.2031-04-01=old"
        );
    }
}
