//! Certificates as admins make them, with the `openssl` program.

use std::process::Command;
use std::time::Duration;

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;

use super::*;

struct Folder(tempfile::TempDir);

impl Folder {
    /// It has `ca.pem`, and `v1.pem` which that has signed.
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.make("ca", "-x509");
        folder.make("v1", "-new -out v1.csr");
        // From 3.2 on, OpenSSL needs to be told.
        let sign = "x509 -req -in v1.csr -CA ca.pem -CAkey ca.key -out v1.pem";
        assert!(folder.openssl(&format!("{sign} -x509v1")) || folder.openssl(sign));
        folder
    }

    fn openssl(&self, arguments: &str) -> bool {
        Command::new("openssl")
            .args(arguments.split(' '))
            .current_dir(&self.0)
            .output()
            .unwrap()
            .status
            .success()
    }

    fn make(&self, name: &str, options: &str) {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        assert!(self.openssl(&format!("req {key} -subj /CN={name} -out {name}.pem {options}")));
    }

    fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(file)).unwrap()
    }

    /// What is wrong with the `server` as `host`, so many days from now.
    fn refusal(&self, anchor: &str, server: &str, host: &'static str, days: i64) -> Option<String> {
        let load = |name| certificates(&self.read(&format!("{name}.pem"))).unwrap();
        let seconds = UnixTime::now().as_secs().saturating_add_signed(days * 86_400);
        let (name, time) =
            (host.try_into().unwrap(), UnixTime::since_unix_epoch(Duration::from_secs(seconds)));
        let verdict =
            Trust::only("the file", load(anchor)).verify_server_cert(&load(server)[0], &[], &name, &[], time);
        verdict.err().map(|error| explain(&error, "the file"))
    }
}

#[test]
fn a_server_is_believed_only_with_a_trusted_certificate_that_names_it_and_is_in_date() {
    let folder = Folder::new();
    let named = "-x509 -addext subjectAltName=DNS:api.test";
    folder.make("own", named);
    folder.make("twin", named);
    folder.make("signed", &format!("{named} -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"));
    for (anchor, server, host, days, expected) in [
        ("own", "own", "api.test", 0, None),
        ("ca", "signed", "api.test", 0, None),
        ("own", "own", "other.test", 0, Some("does not name this host")),
        ("own", "own", "api.test", 31, Some("has expired")),
        ("own", "own", "api.test", -1, Some("is not valid yet")),
        ("own", "twin", "api.test", 0, Some("is a CA's own; add it to the file")),
        ("ca", "ca", "ca", 0, Some("does not name this host")),
        ("own", "signed", "api.test", 0, Some("fails the check against the file")),
        ("ca", "signed", "other.test", 0, Some("does not name this host")),
        ("ca", "signed", "api.test", 31, Some("has expired")),
        ("ca", "v1", "v1", 0, Some("is X.509 v1; issue it again")),
    ] {
        let refusal = folder.refusal(anchor, server, host, days);
        let matches = refusal.as_ref().map(|it| it.contains(expected.unwrap_or("nothing")));
        assert_eq!(matches, expected.map(|_| true), "{server} under {anchor} as {host}: {refusal:?}");
    }
}

#[test]
fn a_client_certificate_of_any_version_needs_its_own_key() {
    let folder = Folder::new();
    let pem = |name: &str| Pem { name: name.to_owned(), bytes: folder.read(name) };
    let refusal = |cert, key| Identity::new(&pem(cert), &pem(key)).err();
    assert_eq!([refusal("v1.pem", "v1.key"), refusal("ca.pem", "ca.key")], [None, None]);
    assert_eq!(refusal("v1.pem", "ca.key").unwrap(), "v1.pem is no certificate for the key in ca.key");
    assert_eq!(refusal("v1.pem", "ca.pem").unwrap(), "ca.pem: no unencrypted PEM private key in it");
    assert_eq!(refusal("v1.key", "ca.key").unwrap(), "v1.key: no PEM certificate in it");
}
