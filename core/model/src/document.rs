//! A record's JSON, kept as text so that what we don't understand is written back exactly as it came.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// The largest record that is read. Real ones are below 10 KiB, and many must fit in one transaction.
pub const MAX_RECORD_BYTES: usize = 256 * 1024;

/// Python writes these bare, which JSON forbids. While we hold a document they are strings, told from all
/// others by a needless escape.
const NON_FINITE: [(&str, &str); 3] =
    [("-Infinity", r#""\u002dInfinity""#), ("Infinity", r#""\u0049nfinity""#), ("NaN", r#""\u004eaN""#)];

/// The text of one JSON object.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Document(Arc<str>);

impl Document {
    /// Takes a znode's content if it looks like a JSON object. Syntax errors show only in [`Self::view`].
    pub fn new(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(format!("it is larger than {} KiB", MAX_RECORD_BYTES / 1024));
        }
        let text = str::from_utf8(bytes).map_err(|error| error.to_string())?;
        if !text.trim_start().starts_with('{') {
            return Err("it is no JSON object".to_owned());
        }
        let plain = !NON_FINITE.iter().any(|(word, held)| text.contains(word) || text.contains(held));
        Ok(Self(if plain { text.into() } else { quote_non_finite(text).into() }))
    }

    /// The text's length in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Whether the text is exactly these bytes.
    pub fn is(&self, bytes: &[u8]) -> bool {
        self.0.as_bytes() == bytes
    }

    /// Whether the text has these words. It is far quicker than a look at a key.
    pub fn mentions(&self, words: &str) -> bool {
        self.0.contains(words)
    }

    /// Parses the keys that `T` has.
    pub fn view<'a, T: Deserialize<'a>>(&'a self) -> Result<T, String> {
        serde_json::from_str(&self.0).map_err(|error| error.to_string())
    }

    /// The key's value, or null if it is absent.
    pub fn get(&self, key: &str) -> Value {
        let keys: BTreeMap<Cow<str>, &RawValue> = self.view().unwrap_or_default();
        keys.get(key).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    /// A copy to change.
    pub fn edit(&self) -> Draft {
        Draft(self.view().unwrap_or_default())
    }
}

/// A node's record can hold a token.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of JSON", self.0.len())
    }
}

fn quote_non_finite(text: &str) -> String {
    // A string that happens to be spelled like one of ours gets its plain spelling.
    let plainly = |text: String, (word, held): &(&str, &str)| text.replace(held, &format!("\"{word}\""));
    let text = NON_FINITE.iter().fold(text.to_owned(), plainly);
    let mut quoted = String::with_capacity(text.len());
    let (mut rest, mut in_string, mut escaped) = (text.as_str(), false, false);
    while let Some(next) = rest.chars().next() {
        if let Some((word, held)) = NON_FINITE.iter().find(|(word, _)| !in_string && rest.starts_with(word)) {
            quoted.push_str(held);
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}

/// A document that is being changed.
#[derive(Clone, Default)]
pub struct Draft(BTreeMap<String, Box<RawValue>>);

impl Draft {
    /// The key's value, or null if it is absent.
    pub fn get(&self, key: &str) -> Value {
        self.0.get(key).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    /// The document's keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether the key is there, even as null.
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Adds or replaces a key.
    pub fn set(&mut self, key: &str, value: impl Serialize) -> &mut Self {
        // Only maps with other keys than strings fail to serialize, and we have none.
        self.0.insert(key.to_owned(), to_raw_value(&value).unwrap_or_default());
        self
    }

    /// Removes a key, if it is there.
    pub fn remove(&mut self, key: &str) -> &mut Self {
        self.0.remove(key);
        self
    }

    /// The JSON to store.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = serde_json::to_string(&self.0).unwrap_or_default();
        for (word, held) in NON_FINITE {
            if text.contains(held) {
                text = text.replace(held, word);
            }
        }
        text.into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_edited_comes_back_as_it_was() {
        let odd =
            r#"{"x": [NaN, -Infinity, "NaN \" Infinity \\", Infinity], "n": 123456789012345678901234567890}"#;
        let document = Document::new(format!(r#"{{"odd": {odd}, "state": "old"}}"#).as_bytes()).unwrap();
        let written = document.edit().set("state", "new").to_bytes();
        assert_eq!(String::from_utf8(written).unwrap(), format!(r#"{{"odd":{odd},"state":"new"}}"#));
    }

    #[test]
    fn text_is_never_taken_for_a_number() {
        for (word, held) in NON_FINITE {
            let document = Document::new(format!(r#"{{"a": [{held}, "\{held}]}}"#).as_bytes()).unwrap();
            let written: Value = serde_json::from_slice(&document.edit().to_bytes()).unwrap();
            assert_eq!(written["a"], serde_json::json!([word, format!("\"{word}")]));
        }
    }

    #[test]
    fn only_objects_of_a_sane_size_are_documents() {
        assert_eq!(Document::new(b"[1]"), Err("it is no JSON object".to_owned()));
        assert_eq!(
            Document::new(&vec![b'{'; MAX_RECORD_BYTES + 1]),
            Err("it is larger than 256 KiB".to_owned())
        );
    }
}
