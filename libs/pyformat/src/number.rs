//! The digits of a float that is not negative, in each of Python's presentations.
//!
//! `alternate` is the `#` of a format spec: it keeps the point, and trailing zeros.

/// `f`.
pub(crate) fn fixed(value: f64, decimals: usize, alternate: bool) -> String {
    let point = if alternate && decimals == 0 { "." } else { "" };
    format!("{value:.decimals$}{point}")
}

/// `e`.
pub(crate) fn scientific(value: f64, decimals: usize, alternate: bool) -> String {
    let (mantissa, exponent) = split(&format!("{value:.decimals$e}"));
    let point = if alternate && decimals == 0 { "." } else { "" };
    format!("{mantissa}{point}e{exponent:+03}")
}

/// `g`, or with `keep_decimal` a precision without a type, which never lets a float look like an integer.
pub(crate) fn general(value: f64, digits: usize, alternate: bool, keep_decimal: bool) -> String {
    let decimals = digits.saturating_sub(1);
    let (_, exponent) = split(&format!("{value:.decimals$e}"));
    let fixed_decimals = decimals.checked_add_signed(-exponent).filter(|left| *left > 0 || !keep_decimal);
    match fixed_decimals.filter(|_| exponent >= -4) {
        Some(decimals) if alternate => fixed(value, decimals, true),
        Some(decimals) if keep_decimal => with_decimal(trim(&fixed(value, decimals, true))),
        Some(decimals) => trim(&fixed(value, decimals, true)).to_owned(),
        None if alternate => scientific(value, decimals, true),
        None => format!("{}e{exponent:+03}", trim(&split(&scientific(value, decimals, true)).0)),
    }
}

/// `repr()`: the fewest digits that read back as the same float.
pub(crate) fn shortest(value: f64) -> String {
    // Of two equally near candidates Rust's shortest form takes the higher, and Python's the even one.
    let (mantissa, _) = split(&format!("{value:e}"));
    let even = format!("{value:.*e}", mantissa.len().saturating_sub(2));
    let (mantissa, exponent) = split(&if even.parse() == Ok(value) { even } else { format!("{value:e}") });
    let digits = mantissa.replace('.', "");
    let point = exponent.unsigned_abs() + 1;
    match exponent {
        -4..0 => format!("0.{}{digits}", "0".repeat(point - 2)),
        0..16 if digits.len() > point => format!("{}.{}", &digits[..point], &digits[point..]),
        0..16 => format!("{digits:0<point$}.0"),
        _ => format!("{mantissa}e{exponent:+03}"),
    }
}

fn split(scientific: &str) -> (String, isize) {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((scientific, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

/// Drops the zeros at the end of digits that have a point, and then the point if it is last.
fn trim(digits: &str) -> &str {
    digits.trim_end_matches('0').trim_end_matches('.')
}

fn with_decimal(digits: &str) -> String {
    format!("{digits}{}", if digits.contains('.') { "" } else { ".0" })
}
