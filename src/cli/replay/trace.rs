//! Reading a trace: CSV as a program writes it, or as a spreadsheet of any locale saves it.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use slipway_launcher::replay::{Job, NodeUse};
use slipway_model::text::short;
use slipway_model::time::Time;

const MAX_MIB: u64 = 256;
/// The longest trace and the longest job. The launcher's timers run all through, so a replay's cost grows with its span.
const MAX_DAYS: f64 = 400.0;
const MAX_SECONDS: f64 = MAX_DAYS * 86_400.0;
/// The year 2286 in seconds since 1970. Any date in milliseconds is beyond it.
const LATEST_ARRIVAL: f64 = 1e10;

const ARRIVAL: &str = "arrival_s";
const LABEL: &str = "label";
const DURATION: &str = "duration_s";
const TENANT: &str = "tenant";

/// The jobs, the earliest first.
pub fn read(path: &Path) -> anyhow::Result<Vec<Job>> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_MIB << 20, "it is larger than {MAX_MIB} MiB");
        ensure!(!bytes.starts_with(b"PK\x03\x04"), "it is a spreadsheet's own format; save it as CSV");
        parse(&encoding_rs::UTF_8.decode(&bytes).0)
    };
    read().with_context(|| format!("cannot read the trace {}", path.display()))
}

fn parse(text: &str) -> anyhow::Result<Vec<Job>> {
    let header = text.lines().find(|line| line.to_lowercase().contains(ARRIVAL)).unwrap_or_default();
    let delimiter = header.bytes().find(|it| b",;\t".contains(it)).unwrap_or(b',');
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    // Excel reads the delimiter from a line such as `sep=;`.
    let is_blank = |row: &StringRecord| row.iter().all(|cell| cell.is_empty() || cell == "sep=");
    let mut rows =
        reader.from_reader(text.as_bytes()).into_records().filter(|row| !row.as_ref().is_ok_and(is_blank));
    let columns = Columns::of(&rows.next().context("it is empty")??)?;
    let (mut numbers, mut jobs) = (Numbers::new(delimiter), Vec::new());
    for row in rows {
        let row = row?;
        let offset = row.position().map_or(0, |it| it.byte() as usize);
        let job = columns.job(&row, &mut |text| numbers.read(text, offset));
        jobs.push((job.with_context(|| format!("line {}", line_at(text, offset)))?, offset));
    }
    if let Some((number, offset)) = numbers.doubtful() {
        let line = line_at(text, offset);
        bail!(
            "line {line}: {number} may have a thousands separator or a decimal mark; save it with no separators"
        );
    }
    jobs.sort_by_key(|(job, _)| job.arrival);
    let ((first, early), (last, late)) =
        jobs.first().zip(jobs.last()).context("it has a header and no rows")?;
    ensure!(
        last.arrival.since(first.arrival).as_secs_f64() <= MAX_SECONDS,
        "line {} arrives more than {MAX_DAYS} days after line {}; {ARRIVAL} is in seconds",
        line_at(text, *late),
        line_at(text, *early)
    );
    Ok(jobs.into_iter().map(|(job, _)| job).collect())
}

/// The number of the line on which a row begins. The reader's own count is off after blank lines and with CRLF.
fn line_at(text: &str, offset: usize) -> usize {
    let rest = text.get(offset..).unwrap_or_default().trim_start_matches(['\r', '\n']);
    let before = &text[..text.len() - rest.len()];
    1 + before.matches('\n').count().max(before.matches('\r').count())
}

/// The place of each column in a row.
struct Columns {
    arrival: usize,
    label: usize,
    duration: usize,
    tenant: Option<usize>,
    count: usize,
}

impl Columns {
    fn of(header: &StringRecord) -> anyhow::Result<Self> {
        let find = |name: &str| {
            let mut places = (0..header.len()).filter(|it| header[*it].eq_ignore_ascii_case(name));
            let place = places.next();
            ensure!(places.next().is_none(), "its first row has the column {name} twice");
            Ok(place)
        };
        let require = |name| {
            find(name)?.with_context(|| {
                let found = short(&Vec::from_iter(header).join(", "));
                format!("it has no column {name}: its first row must name {ARRIVAL}, {LABEL} and {DURATION}, and has {found}")
            })
        };
        Ok(Self {
            arrival: require(ARRIVAL)?,
            label: require(LABEL)?,
            duration: require(DURATION)?,
            tenant: find(TENANT)?,
            count: header.len(),
        })
    }

    fn job(
        &self,
        row: &StringRecord,
        number: &mut dyn FnMut(&str) -> anyhow::Result<f64>,
    ) -> anyhow::Result<Job> {
        let is_too_long = row.iter().skip(self.count).any(|cell| !cell.is_empty());
        ensure!(!is_too_long, "it has {} cells, and the first row has {}", row.len(), self.count);
        let cell = |place: usize, column| match row.get(place).unwrap_or_default() {
            text if text.contains(char::REPLACEMENT_CHARACTER) => {
                bail!("{column} is not UTF-8; save the file as CSV in UTF-8")
            }
            text if text.contains(['\r', '\n']) => bail!("{column} has a quote that is not closed"),
            text => Ok(Some(text).filter(|it| !it.is_empty())),
        };
        let required = |place, column| cell(place, column)?.with_context(|| format!("{column} is missing"));
        let mut seconds = |place, column, most: f64| {
            let text = required(place, column)?;
            let fitting = |it: f64| (0.0..=most).contains(&it).then_some(it);
            let value = number(text)
                .and_then(|it| fitting(it).ok_or_else(|| anyhow!("expected seconds from 0 to {most}")));
            value.with_context(|| format!("{column} is {:?}", short(text)))
        };
        let arrival = Time::from_seconds(seconds(self.arrival, ARRIVAL, LATEST_ARRIVAL)?);
        let runs = Duration::from_secs_f64(seconds(self.duration, DURATION, MAX_SECONDS)?);
        let node = NodeUse { label: required(self.label, LABEL)?.into(), runs, lingers: Duration::ZERO };
        let tenant = self.tenant.map(|place| cell(place, TENANT)).transpose()?.flatten();
        Ok(Job { arrival, priority: Job::NORMAL_PRIORITY, tenant: tenant.map(Into::into), nodes: vec![node] })
    }
}

/// Reads a file's numbers, which have to agree on their decimal mark.
struct Numbers {
    /// Locales with a decimal comma part their cells with semicolons.
    usual_mark: char,
    /// The first number with a mark: that mark, the number, and its row's offset.
    first: Option<(char, String, usize)>,
    /// Some number's mark cannot be a thousands separator.
    is_decimal: bool,
}

impl Numbers {
    fn new(delimiter: u8) -> Self {
        Self { usual_mark: if delimiter == b';' { ',' } else { '.' }, first: None, is_decimal: false }
    }

    fn read(&mut self, text: &str, offset: usize) -> anyhow::Result<f64> {
        let number = text.replace(',', ".").parse().ok();
        let number =
            number.context("expected a number of seconds, with no unit and no thousands separator")?;
        if let Some((whole, fraction)) = text.split_once([',', '.']) {
            let mark = if text.contains(',') { ',' } else { '.' };
            let (first_mark, first, _) = self.first.get_or_insert_with(|| (mark, text.to_owned(), offset));
            ensure!(
                *first_mark == mark,
                "an earlier number is {first}, so one of the two marks is a thousands separator"
            );
            self.is_decimal |= fraction.len() != 3 || whole.len() > 3 || whole.starts_with('0');
        }
        Ok(number)
    }

    /// A number that may be a thousand times what was read, with its row's offset.
    fn doubtful(self) -> Option<(String, usize)> {
        let first = self.first.filter(|(mark, ..)| *mark != self.usual_mark && !self.is_decimal);
        first.map(|(_, number, offset)| (number, offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_bytes(bytes: &[u8]) -> Result<Vec<Job>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path()).map_err(|error| format!("{error:#}").split_once(": ").unwrap().1.to_owned())
    }

    #[test]
    fn a_spreadsheets_file_gives_the_same_jobs() {
        let clean =
            of_bytes("arrival_s,label,duration_s,tenant\n0.5,small,1200,ü\n67,big,1.25,\n".as_bytes())
                .unwrap();
        assert_eq!((clean[0].arrival.seconds(), clean[1].nodes[0].runs.as_millis()), (0.5, 1250));
        assert_eq!((clean[0].tenant.as_deref(), &clean[1].tenant), (Some("ü"), &None));
        let tabs =
            "\u{feff}arrival_s\tlabel\tduration_s\ttenant\r\n0.5\tsmall\t1200\tü\r\n67\tbig\t1.25\t\r\n";
        for saved in [
            "\u{feff}arrival_s,label,duration_s,tenant\r\n0.5,small,1.2E+03,ü\r\n67,big,1.25\r\n,,,\r\n".into(),
            "sep=;\nArrival_s;Label;Duration_s;Tenant;\n0,5;small;1200;ü;\n67;big;1,25;;\n".into(),
            "\"tenant\",\"note\",\"label\",\"duration_s\",\"arrival_s\"\r,\"a, b\",big ,\"1,25\",67\r\rü,,small,1200,\"0,5\"".into(),
            Vec::from_iter(tabs.encode_utf16().flat_map(u16::to_le_bytes)),
        ] {
            assert_eq!(of_bytes(&saved).as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&saved));
        }
    }

    #[test]
    fn a_bad_row_is_named() {
        for (row, message) in [
            (&b"5,small,1h"[..], "line 4: duration_s is \"1h\": expected a number of seconds"),
            (b"-1,small,1", "line 4: arrival_s is \"-1\": expected seconds from 0"),
            (b"NaN,small,1", "line 4: arrival_s is \"NaN\": expected seconds from 0"),
            (b"1800000000000,small,1", "line 4: arrival_s is \"1800000000000\": expected seconds from 0"),
            (b"5,,1", "line 4: label is missing"),
            (b"5,small", "line 4: duration_s is missing"),
            (b"5,small,1,200", "line 4: it has 4 cells, and the first row has 3"),
            (b"5,small,\"1,200\"", "line 4: 1,200 may have a thousands separator"),
            (b"5.5,small,\"1,200\"", "line 4: duration_s is \"1,200\": an earlier number is 5.5"),
            (b"5,sm\xe4ll,1", "line 4: label is not UTF-8"),
            (b"5,small,\"1\r\n6,small,1", "line 4: duration_s has a quote that is not closed"),
            (b"90000000,small,1", "line 4 arrives more than 400 days after line 2"),
        ] {
            let error =
                of_bytes(&[b"arrival_s,label,duration_s\r\n0,small,1\r\n\r\n", row].concat()).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn a_file_that_is_no_trace_says_what_it_lacks() {
        for (text, message) in [
            ("", "it is empty"),
            ("arrival_s,label,duration_s\n", "it has a header and no rows"),
            ("0,small,1\n", "it has no column arrival_s"),
            ("arrival_s,label,duration\n", "it has no column duration_s"),
            ("arrival_s,label,label,duration_s\n", "its first row has the column label twice"),
            ("arrival_s;label;duration_s\n1.200;small;1\n", "line 2: 1.200 may have a thousands separator"),
            ("PK\u{3}\u{4}", "it is a spreadsheet's own format"),
        ] {
            let error = of_bytes(text.as_bytes()).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }
}
