//! The unit and the package's install script, with systemd's own tools on an empty root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

#[test]
fn the_unit_is_hardened() {
    let unit = Path::new(env!("CARGO_MANIFEST_DIR")).join("config/systemd/slipway.service");
    // The threshold is in tenths of the exposure score.
    let mut analyze = Command::new("systemd-analyze");
    let report = analyze.args(["security", "--offline=true", "--threshold=30"]).arg(unit).output().unwrap();
    assert!(report.status.success(), "{}", String::from_utf8_lossy(&report.stdout));
}

#[test]
fn installing_makes_a_missing_directory_and_leaves_one_that_exists_alone() {
    let (source, root) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let unit = fs::read_to_string(source.join("config/systemd/slipway.service")).unwrap();
    // systemd resets their owner and mode at each start, so none may be a directory that Nodepool has too.
    let managed = Vec::from_iter(unit.lines().filter(|line| line.contains("Directory=")));
    assert_eq!(managed, ["StateDirectory=slipway"]);

    let path = |name: &str| root.path().join(name);
    for directory in ["etc", "usr/lib/sysusers.d", "usr/lib/tmpfiles.d", "var/lib/nodepool", "var/log"] {
        fs::create_dir_all(path(directory)).unwrap();
    }
    for kind in ["sysusers", "tmpfiles"] {
        let installed = path(&format!("usr/lib/{kind}.d/slipway.conf"));
        fs::copy(source.join(format!("config/systemd/{kind}.conf")), installed).unwrap();
    }
    let owner_and_mode = |name| path(name).metadata().map(|it| (it.uid(), it.mode() & 0o7777)).unwrap();
    let (us, group) = root.path().metadata().map(|it| (it.uid(), it.gid())).unwrap();
    // Only root can give a directory away.
    let nodepool = if us == 0 { 4242 } else { us };
    fs::write(path("etc/passwd"), format!("nodepool:x:{nodepool}:{group}::/var/lib/nodepool:/bin/sh\n"))
        .unwrap();
    fs::write(path("etc/group"), format!("nodepool:x:{group}:\n")).unwrap();
    fs::set_permissions(path("var/lib/nodepool"), Permissions::from_mode(0o710)).unwrap();

    let mut postinst = Command::new("sh");
    postinst.arg(source.join("tools/deb/postinst")).arg("configure").env("DPKG_ROOT", root.path());
    assert!(postinst.status().unwrap().success());
    assert_eq!(
        ["var/lib/nodepool", "var/log/nodepool"].map(owner_and_mode),
        [(us, 0o710), (nodepool, 0o755)]
    );
}
