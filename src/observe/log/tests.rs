use std::path::Path;

use super::rotation::Settings;
use super::*;

const INI: &str = "
[DEFAULT]
logs = /logs
[loggers]
keys=root, nodepool,
  kazoo
[handlers]
keys=console,debug,normal
[formatters]
keys=simple
[logger_root]
level=WARNING
handlers=console
[logger_nodepool]
Level: DEBUG
handlers=debug,normal
qualname=nodepool
[logger_kazoo]
level=DEBUG
handlers=debug
qualname=kazoo
[handler_console]
level=WARNING
class=StreamHandler
args=(sys.stdout,)
[handler_debug]
class=logging.handlers.TimedRotatingFileHandler
args=('%(logs)s/debug#1.log', 'midnight', 1, 30,)
[handler_normal]
level=INFO
class=FileHandler
kwargs={\"filename\": \"/logs/normal.log\"}
[formatter_simple]
format=%(asctime)s %(message)s
";

const YAML: &str = "
version: 1
formatters: {simple: {format: '%(asctime)s %(message)s'}}
handlers:
  console: {class: logging.StreamHandler, stream: 'ext://sys.stdout', level: WARNING}
  debug: {class: logging.handlers.TimedRotatingFileHandler, filename: '/logs/debug#1.log', when: midnight, backupCount: 30}
  normal: {class: logging.FileHandler, filename: /logs/normal.log, level: 20, formatter: simple}
loggers:
  nodepool: {level: DEBUG, handlers: [debug, normal]}
  kazoo: {level: DEBUG, handlers: [debug]}
root: {level: WARNING, handlers: [console]}
";

fn parse(name: &str, text: &str) -> anyhow::Result<Setup> {
    Setup::parse(Path::new(name), text, file("fallback"))
}

fn file(path: &str) -> Destination {
    Destination::File(path.into())
}

#[test]
fn both_formats_give_the_same_routes_however_they_were_saved() {
    let routes = [
        (Destination::Stdout, LevelFilter::WARN),
        (file("/logs/debug#1.log"), LevelFilter::DEBUG),
        (file("/logs/normal.log"), LevelFilter::INFO),
    ];
    for (name, clean) in [("logging.conf", INI), ("logging.yaml", YAML)] {
        let from_windows = format!("\u{feff}{}", clean.trim_start().replace('\n', "\r\n"));
        for text in [clean, &from_windows, &clean.replace('\n', "\r"), &clean.replace('\n', "\n  ")] {
            let setup = parse(name, text).unwrap();
            assert_eq!(setup.routes, routes.clone().into(), "{text}");
            assert_eq!(setup.ignored, ["formatter simple", "logger kazoo"]);
            let nightly =
                Settings { when: Some("midnight".into()), backups: Some(30), ..Settings::default() };
            assert_eq!(setup.rotations, [("/logs/debug#1.log".into(), nightly.by_time().unwrap())].into());
        }
    }
}

#[test]
fn a_rotation_is_read_from_arguments_by_place_and_by_name() {
    let by_size = Some(Rotation::BySize { max_bytes: 10 << 20, backups: 5 });
    let hourly = Settings { utc: Some(true), ..Settings::default() }.by_time().ok();
    for (class, arguments, expected) in [
        ("", "args=('a,(b', 'a', 10*1024*1024, 5)", by_size),
        ("", "args=['a', 'a', (10 * 1024**2)]\nkwargs={'backupCount': 5,}", by_size),
        ("", "kwargs=dict(maxBytes=10_485_760, filename='a', backupCount=5)", by_size),
        ("", "args=('a', 'a', 1000)", None),
        ("", "args=('a', 'a', 0, 5)", None),
        ("Timed", "args=('a', 'h', 1, 0, None, False, True)", hourly),
        ("Timed", "args=('a',)\nkwargs={\"utc\": True}", hourly),
    ] {
        let text = format!(
            "[loggers]\nkeys=root\n[handlers]\nkeys=h\n[logger_root]\nhandlers=h\n\
             [handler_h]\nclass=handlers.{class}RotatingFileHandler\n{arguments}"
        );
        assert_eq!(parse("l.conf", &text).unwrap().rotations.into_values().next(), expected, "{arguments}");
    }
}

#[test]
fn a_rotation_that_fails_is_reported_once_and_loses_no_line() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    std::fs::create_dir(directory.path().join("log.1")).unwrap();
    let mut setup = Setup::plain(LevelFilter::INFO, Destination::File(path.clone()));
    setup.rotations.insert(path.clone(), Rotation::BySize { max_bytes: 1, backups: 1 });
    tracing::subscriber::with_default(subscriber(setup, Layout::Text).unwrap(), || {
        (0..4).for_each(|_| tracing::info!("a line"));
    });
    let log = std::fs::read_to_string(path).unwrap();
    assert_eq!(["a line", "Cannot rotate this log"].map(|text| log.matches(text).count()), [4, 1], "{log}");
}

#[test]
fn levels_and_handlers_are_inherited_as_in_python() {
    let handlers = "a: {class: FileHandler, filename: a}, b: {class: StreamHandler}, \
                    none: {class: NullHandler}, syslog: {class: SysLogHandler}";
    let (a, b) = (|level| (file("a"), level), |level| (Destination::Stderr, level));
    let (debug, info, warn) = (LevelFilter::DEBUG, LevelFilter::INFO, LevelFilter::WARN);
    for (loggers, routes) in [
        ("root: {handlers: [b]}", vec![b(warn)]),
        ("'': {handlers: [b], level: NOTSET}", vec![b(debug)]),
        (
            "root: {handlers: [b], level: INFO}, nodepool: {handlers: [a], level: NOTSET}",
            vec![b(info), a(info)],
        ),
        ("root: {handlers: [b], level: INFO}, nodepool: {handlers: [a], propagate: no}", vec![a(info)]),
        ("nodepool: {handlers: [a], level: ERROR}, slipway: {level: DEBUG}", vec![a(debug)]),
        ("root: {handlers: [none]}", vec![]),
        ("root: {handlers: [none, syslog], level: INFO}", vec![(file("fallback"), info)]),
    ] {
        let text = format!("{{version: 1, handlers: {{{handlers}}}, loggers: {{{loggers}}}}}");
        assert_eq!(Vec::from_iter(parse("l.YML", &text).unwrap().routes), routes, "{loggers}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (name, text, cause) in [
        ("l.yaml", YAML.replace("level: 20", "level: LOUD"), "handlers.normal.level: expected DEBUG"),
        ("l.yaml", YAML.replace("[console]", "[consol]"), "handler consol is not defined"),
        ("l.json", "{}".to_owned(), "version: missing"),
        ("l.conf", YAML.to_owned(), "no [loggers] section"),
        ("l.conf", INI.replace("=INFO", "=LOUD"), "[handler_normal] level: expected DEBUG"),
        ("l.conf", INI.replace("[logger_kazoo]", "[kazoo]"), "no [logger_kazoo] section"),
        ("l.conf", INI.replace("keys=root", "keys root"), "[loggers] has no keys"),
        ("l.conf", INI.replace("level=INFO", "level INFO"), "[handler_normal] has a line without `=`"),
        ("l.conf", INI.replace("#1.log'", "' + os.uname()[1]"), "handler debug has no file name"),
        ("l.conf", INI.replace("1, 30", "1, days"), "[handler_debug]: backupCount: expected a plain value"),
        ("l.conf", INI.replace("1, 30", "0, 30"), "handler debug: interval: expected 1 or more"),
        ("l.yaml", YAML.replace("midnight", "W7"), "handler debug: when: expected S, M, H, D"),
        ("l.conf", INI.replace("%(logs)s", "%(here)s"), "handler debug has no file name"),
    ] {
        let error = format!("{:#}", parse(name, &text).unwrap_err());
        assert!(error.starts_with(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn libraries_stay_silent_and_warnings_keep_their_tags() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    for level in [LevelFilter::DEBUG, LevelFilter::WARN] {
        let subscriber =
            subscriber(Setup::plain(level, Destination::File(path.clone())), Layout::Json).unwrap();
        tracing::subscriber::with_default(subscriber, || {
            let _span = tracing::info_span!("launch", node = "7").entered();
            tracing::error!(target: "kube_client", "Bearer secret");
            tracing::warn!("one\ntwo");
        });
        let mut entry: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        entry["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let expected = json!({"time": null, "level": "WARNING", "logger": "slipway.observe", "message": "one\ntwo", "node": "7"});
        assert_eq!(entry, expected);
        std::fs::remove_file(&path).unwrap();
    }
}

#[test]
fn outside_text_cannot_forge_an_entry_or_steer_a_terminal() {
    let tags = [Some("5be1".to_owned()), None, Some("0000000007".to_owned())];
    let fields = Fields { message: "failed\nERROR \u{1b}[2J".to_owned(), tags };
    assert_eq!(
        fields.render("T INFO"),
        "T INFO: [e: 5be1] [node: 0000000007] failed\nT INFO:   ERROR \\u{1b}[2J\n"
    );
}
