//! What rustls does not tell of an X.509 certificate (RFC 5280).

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Tag, TagNumber, Tagged};
use jiff::Timestamp;

const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
/// The object identifier 2.5.29.17.
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1d, 0x11];
const DNS_NAME: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(2) };
const IP_ADDRESS: Tag = Tag::ContextSpecific { constructed: false, number: TagNumber(7) };

fn sequence(bytes: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    Vec::from_der(bytes).ok()
}

fn signed_fields(certificate: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    sequence(certificate)?.first()?.decode_as().ok()
}

/// Whether its `subjectAltName` has a DNS name or an address. `None` if it cannot be read.
pub fn names_a_host(certificate: &[u8]) -> Option<bool> {
    let Some(extensions) = signed_fields(certificate)?.into_iter().find(|it| it.tag() == EXTENSIONS) else {
        return Some(false);
    };
    for extension in sequence(extensions.value())? {
        let parts: Vec<AnyRef> = extension.decode_as().ok()?;
        if parts.first()?.value() == SUBJECT_ALT_NAME {
            let names = sequence(parts.last()?.value())?;
            return Some(names.iter().any(|name| [DNS_NAME, IP_ADDRESS].contains(&name.tag())));
        }
    }
    Some(false)
}

pub fn not_after(certificate: &[u8]) -> Option<Timestamp> {
    let signed = signed_fields(certificate)?;
    // After the algorithm and the issuer.
    let validity: Vec<AnyRef> =
        signed.into_iter().filter(|it| it.tag() == Tag::Sequence).nth(2)?.decode_as().ok()?;
    let end = *validity.get(1)?;
    let since_epoch = match end.tag() {
        Tag::UtcTime => end.decode_as::<UtcTime>().ok()?.to_unix_duration(),
        _ => end.decode_as::<GeneralizedTime>().ok()?.to_unix_duration(),
    };
    // "Never" is written as the last second of 9999, which is past the last timestamp.
    Some(Timestamp::from_second(since_epoch.as_secs().try_into().ok()?).unwrap_or(Timestamp::MAX))
}
