//! Quantities as Kubernetes writes them, such as `500m`, `2Gi` and `1e3`.

/// The bytes in a mebibyte.
pub const MIB: f64 = 1024.0 * 1024.0;
/// The bytes in a megabyte.
pub const MB: f64 = 1e6;

const SUFFIXES: [(&str, f64); 15] = [
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", MB),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
    ("Ki", 1024.0),
    ("Mi", MIB),
    ("Gi", MIB * 1024.0),
    ("Ti", MIB * MIB),
    ("Pi", MIB * MIB * 1024.0),
    ("Ei", MIB * MIB * MIB),
];

/// Gives cores, bytes or a count. No resource is negative, so such a quantity is `None` too.
pub fn parse(text: &str) -> Option<f64> {
    let scaled = SUFFIXES.iter().find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)));
    let (number, scale) = scaled.filter(|(number, _)| !number.contains(['e', 'E'])).unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * scale).filter(|value| value.is_finite() && *value >= 0.0)
}

/// As [`parse`], where a bare number need not be in quotes.
pub fn from_json(value: &serde_json::Value) -> Option<f64> {
    value.as_str().map_or_else(|| value.as_f64().filter(|number| *number >= 0.0), parse)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_is_read() {
        let table =
            [("2", 2.0), (".5", 0.5), ("+500m", 0.5), ("1.5Gi", 1536.0 * MIB), ("1E3", 1e3), ("1E", 1e18)];
        for (text, value) in table {
            assert_eq!(parse(text), Some(value), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "m", "-1", "2GB", "2gi", "1K", "2 Gi", "1e3m", "inf", "NaN", "nan", "1e999", "½"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
