//! When a certificate ends.

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Tag, Tagged};
use jiff::Timestamp;

/// The `notAfter` of an X.509 certificate (RFC 5280, 4.1).
pub fn not_after(certificate: &[u8]) -> Option<Timestamp> {
    let signed: Vec<AnyRef> = Vec::<AnyRef>::from_der(certificate).ok()?.first()?.decode_as().ok()?;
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
