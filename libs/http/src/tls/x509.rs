//! What rustls does not tell of an X.509 certificate (RFC 5280).

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Encode, Tag, TagNumber, Tagged};
use jiff::Timestamp;

const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
/// The object identifier 2.5.29.17.
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 0x11];
/// The object identifier 2.5.29.19.
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 0x13];
const DNS_NAME: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(2) };
const IP_ADDRESS: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(7) };

fn sequence(bytes: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    Vec::from_der(bytes).ok()
}

fn signed_fields(certificate: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    sequence(certificate)?.first()?.decode_as().ok()
}

/// The fields of an extension that is a sequence, which are none if it is absent. `None` if it cannot be read.
fn extension<'a>(certificate: &'a [u8], id: &[u8]) -> Option<Vec<AnyRef<'a>>> {
    let Some(extensions) = signed_fields(certificate)?.into_iter().find(|it| it.tag() == EXTENSIONS) else {
        return Some(Vec::new());
    };
    for extension in sequence(extensions.value())? {
        let parts: Vec<AnyRef> = extension.decode_as().ok()?;
        if parts.first()?.value() == id {
            return sequence(parts.last()?.value());
        }
    }
    Some(Vec::new())
}

/// Whether its `subjectAltName` has a DNS name or an address. `None` if it cannot be read.
pub fn names_a_host(certificate: &[u8]) -> Option<bool> {
    Some(
        extension(certificate, SUBJECT_ALT_NAME)?
            .iter()
            .any(|name| [DNS_NAME, IP_ADDRESS].contains(&name.tag())),
    )
}

/// Whether its `basicConstraints` say so.
pub fn is_a_ca(certificate: &[u8]) -> bool {
    extension(certificate, BASIC_CONSTRAINTS).and_then(|fields| fields.first()?.decode_as().ok())
        == Some(true)
}

/// The `index`th of the algorithm, the issuer, the validity, the subject and the public key.
fn part(certificate: &[u8], index: usize) -> Option<AnyRef<'_>> {
    signed_fields(certificate)?.into_iter().filter(|it| it.tag() == Tag::Sequence).nth(index)
}

/// Its `SubjectPublicKeyInfo`.
pub(super) fn public_key(certificate: &[u8]) -> Option<Vec<u8>> {
    part(certificate, 4)?.to_der().ok()
}

/// The first and the last moment at which it is valid.
pub fn validity(certificate: &[u8]) -> Option<(Timestamp, Timestamp)> {
    let times: Vec<AnyRef> = part(certificate, 2)?.decode_as().ok()?;
    Some((timestamp(*times.first()?)?, timestamp(*times.get(1)?)?))
}

fn timestamp(time: AnyRef) -> Option<Timestamp> {
    let since_epoch = match time.tag() {
        Tag::UtcTime => time.decode_as::<UtcTime>().ok()?.to_unix_duration(),
        _ => time.decode_as::<GeneralizedTime>().ok()?.to_unix_duration(),
    };
    // "Never" is written as the last second of 9999, which is past the last timestamp.
    Some(Timestamp::from_second(since_epoch.as_secs().try_into().ok()?).unwrap_or(Timestamp::MAX))
}
