//! From labelled words to entities.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use super::Entity;
use crate::windows::trimmed;

/// The label of a word that is in no entity.
const OUTSIDE: &str = "O";

pub struct Word {
    pub bytes: Range<usize>,
    label: usize,
    probability: f32,
}

impl Word {
    /// With the first of the most likely labels.
    pub fn new(bytes: Range<usize>, logits: &[f32]) -> Word {
        let label = (0..logits.len()).fold(0, |best, label| if logits[label] > logits[best] { label } else { best });
        Word {
            bytes,
            label,
            probability: logits.iter().map(|logit| (logit - logits[label]).exp()).sum::<f32>().recip(),
        }
    }
}

/// Neighbours of one kind make one entity, unless the second has a label that starts with `B-`.
pub fn entities(text: &str, words: &[Word], labels: &BTreeMap<usize, String>) -> Vec<Entity> {
    let name = |word: &Word| labels.get(&word.label).map_or_else(|| format!("LABEL_{}", word.label).into(), Cow::from);
    let joins = |last: &Word, next: &Word| {
        let (last, next) = (name(last), name(next));
        !next.starts_with("B-") && kind(&last) == kind(&next)
    };
    // Characters are counted on from the last entity, so that the text is read once.
    let (mut entities, mut counted_bytes, mut start) = (vec![], 0, 0);
    for group in words.chunk_by(joins) {
        let name = name(&group[0]);
        let label = name.split_once('-').map_or(&*name, |(_, label)| label);
        let bytes = trimmed(text, group[0].bytes.start.max(counted_bytes)..group[group.len() - 1].bytes.end);
        if label == OUTSIDE || bytes.is_empty() {
            continue;
        }
        (start, counted_bytes) = (start + text[counted_bytes..bytes.start].chars().count(), bytes.start);
        let score = group.iter().map(|word| f64::from(word.probability)).sum::<f64>() / group.len() as f64;
        let (label, text) = (label.to_owned(), text[bytes].to_owned());
        entities.push(Entity { label, score: score as f32, start, end: start + text.chars().count(), text });
    }
    entities
}

fn kind(label: &str) -> &str {
    label.strip_prefix("B-").or(label.strip_prefix("I-")).unwrap_or(label)
}
