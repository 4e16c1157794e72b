//! TfIdfVectorizer: counts the n-grams of a pool in each row of tokens.

use std::collections::HashMap;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use tegula_core::{DType, Result, bail, ensure};
use tegula_runtime::Tensor;

use crate::Attributes;
use crate::operators::Call;

/// The number of a token that is not in the pool.
const UNKNOWN: u32 = u32::MAX;

/// The number of each token of the pool.
enum Vocabulary {
    Words(HashMap<Box<str>, u32>),
    Integers(HashMap<i64, u32>),
}

/// What an n-gram does to the result.
#[derive(Clone, Copy)]
struct Term {
    column: usize,
    weight: f32,
}

/// The n-grams as a trie. The node of a first token is that token's number.
struct Pool {
    vocabulary: Vocabulary,
    /// From a node and the next token to the next node.
    edges: FxHashMap<(u32, u32), u32>,
    /// For each node, the n-gram that ends there.
    terms: Vec<Option<Term>>,
    columns: usize,
    /// The greatest distance between the neighbours in an n-gram.
    longest_step: usize,
    /// Whether an n-gram counts each time that it occurs, or only once.
    counts_repeats: bool,
}

/// Gives each distinct token a number, and the numbers of all in order.
fn numbered<T: Hash + Eq>(tokens: impl Iterator<Item = T>) -> (HashMap<T, u32>, Vec<u32>) {
    let mut numbers = HashMap::new();
    let number = |token| {
        let next = numbers.len() as u32;
        *numbers.entry(token).or_insert(next)
    };
    let all = tokens.map(number).collect();
    (numbers, all)
}

impl Pool {
    fn read(call: &Call) -> Result<Self> {
        let (distinct, vocabulary, tokens) = match (call.texts("pool_strings")?, call.ints("pool_int64s")?) {
            (Some(words @ [_, ..]), _) => {
                let (numbers, tokens) = numbered(words.iter().map(|word| Box::from(&**word)));
                (numbers.len(), Vocabulary::Words(numbers), tokens)
            }
            (_, Some(integers)) => {
                let (numbers, tokens) = numbered(integers.iter().copied());
                (numbers.len(), Vocabulary::Integers(numbers), tokens)
            }
            _ => bail!(InvalidData, "it needs pool_strings or pool_int64s"),
        };
        let modes = [("TF", (true, false)), ("IDF", (false, true)), ("TFIDF", (true, true))];
        let (counts_repeats, is_weighted) = call.choice("mode", &modes)?;
        let (terms, skips) = (read_terms(call, is_weighted)?, call.int_or("max_skip_count", 0)?);
        ensure!(skips >= 0, InvalidData, "its max_skip_count is negative");
        let mut pool = Self {
            vocabulary,
            edges: FxHashMap::default(),
            terms: vec![None; distinct],
            columns: terms.iter().map(|term| term.column + 1).max().unwrap_or(0),
            longest_step: skips as usize + 1,
            counts_repeats,
        };
        let lengths = call.positive("min_gram_length", None)?..=call.positive("max_gram_length", None)?;
        let ngrams = split_ngrams(&tokens, call.required("ngram_counts", Attributes::ints)?)?;
        let (count, given) = (ngrams.len(), terms.len());
        ensure!(count <= given, InvalidData, "it has {count} n-grams, but {given} ngram_indexes");
        for (ngram, term) in ngrams.into_iter().zip(terms).filter(|(ngram, _)| lengths.contains(&ngram.len())) {
            pool.insert(ngram, term)?;
        }
        Ok(pool)
    }

    fn insert(&mut self, ngram: &[u32], term: Term) -> Result<()> {
        let mut node = ngram[0];
        for &token in &ngram[1..] {
            node = *self.edges.entry((node, token)).or_insert_with(|| {
                self.terms.push(None);
                self.terms.len() as u32 - 1
            });
        }
        let is_new = self.terms[node as usize].replace(term).is_none();
        ensure!(is_new, InvalidData, "its pool has one {}-gram twice", ngram.len());
        Ok(())
    }

    fn numbers_of_input(&self, call: &Call) -> Result<Vec<u32>> {
        match &self.vocabulary {
            Vocabulary::Words(numbers) => {
                call.strings(0)?.map(|word| numbers.get(&**word).copied().unwrap_or(UNKNOWN))?.to_vec()
            }
            Vocabulary::Integers(numbers) => {
                let tokens = call.indices(0)?.to_vec::<i64>()?;
                Ok(tokens.iter().map(|token| numbers.get(token).copied().unwrap_or(UNKNOWN)).collect())
            }
        }
    }

    /// Calls `found` for each n-gram that starts at the first of `tokens`, which is in the pool.
    fn find_at(&self, tokens: &[u32], mut found: impl FnMut(Term)) {
        let mut visit = |node: u32| self.terms[node as usize].into_iter().for_each(&mut found);
        visit(tokens[0]);
        let steps = if self.edges.is_empty() { 0 } else { self.longest_step.min(tokens.len() - 1) };
        for step in 1..=steps {
            let mut node = tokens[0];
            for &token in tokens[step..].iter().step_by(step) {
                let Some(&next) = self.edges.get(&(node, token)) else { break };
                visit(next);
                node = next;
            }
        }
    }
}

fn read_terms(call: &Call, is_weighted: bool) -> Result<Vec<Term>> {
    let (columns, weights) = (call.required("ngram_indexes", Attributes::ints)?, call.floats("weights")?);
    let (count, given) = (columns.len(), weights.map_or(columns.len(), <[_]>::len));
    ensure!(given == count, InvalidData, "it has {count} ngram_indexes, but {given} weights");
    let term = |(index, &column): (usize, &i64)| {
        ensure!(column >= 0, InvalidData, "its ngram_indexes include {column}");
        let weight = weights.filter(|_| is_weighted).map_or(1.0, |weights| weights[index]);
        Ok(Term { column: column as usize, weight })
    };
    columns.iter().enumerate().map(term).collect()
}

/// The n-grams of a pool, in which the 1-grams begin at `starts[0]`, the 2-grams at `starts[1]`, and so on.
fn split_ngrams<'a>(tokens: &'a [u32], starts: &[i64]) -> Result<Vec<&'a [u32]>> {
    let mut ngrams = Vec::new();
    for (&start, length) in starts.iter().zip(1..) {
        let end = starts.get(length).map_or(tokens.len(), |&end| end as usize);
        let Some(run) = tokens.get(start as usize..end).filter(|run| run.len().is_multiple_of(length)) else {
            bail!(InvalidData, "its ngram_counts do not divide a pool of {} into {length}-grams", tokens.len())
        };
        ngrams.extend(run.chunks_exact(length));
    }
    Ok(ngrams)
}

pub fn count(call: &Call) -> Result<Tensor> {
    let pool = call.prepared(|| Pool::read(call))?;
    let (tokens, x) = (pool.numbers_of_input(call)?, call.value(0)?);
    let (shape, length) = match x.storage()?.1.sizes()?[..] {
        [] | [_] => (vec![pool.columns], tokens.len()),
        [rows, length] => (vec![rows, pool.columns], length),
        _ => bail!(ShapeMismatch, "it takes [tokens] or [rows, tokens], not {x}"),
    };
    Tensor::written(&shape[..], DType::F32, |bytes| {
        bytes.fill(0);
        let rows = bytes.as_chunks_mut::<4>().0.chunks_exact_mut(pool.columns.max(1));
        for (row, tokens) in rows.zip(tokens.chunks_exact(length.max(1))) {
            call.check_interruption()?;
            for start in (0..length).filter(|&start| tokens[start] != UNKNOWN) {
                pool.find_at(&tokens[start..], |Term { column, weight }| {
                    let before = if pool.counts_repeats { f32::from_ne_bytes(row[column]) } else { 0.0 };
                    row[column] = (before + weight).to_ne_bytes();
                });
            }
        }
        Ok(())
    })
}
