//! One text, and how much of it the cache holds.

use std::ops::Range;

use tegula_runtime::paged::PAGE;

use super::pages::{Pages, Prefix};
use crate::generate::language_model::{PackedToken, Step};

/// How far a token's keys and values depend on nothing but the tokens before it.
#[derive(Clone, Copy)]
pub struct Steadiness {
    /// They do while the text is no longer than this.
    pub length: usize,
    /// Whether a longer text is read again, and all such texts are then alike too.
    pub rereads: bool,
}

pub struct Sequence {
    tokens: Vec<u32>,
    /// The length of the text after each time that it was given tokens.
    ends: Vec<usize>,
    steadiness: Steadiness,
    /// The first token whose logits are still wanted.
    first_scored: usize,
    /// How many tokens are in the pages.
    filled: usize,
    pages: Vec<usize>,
}

impl Sequence {
    pub fn new(steadiness: Steadiness) -> Sequence {
        Sequence { tokens: vec![], ends: vec![], steadiness, first_scored: 0, filled: 0, pages: vec![] }
    }

    /// Forgets its tokens.
    pub fn restart(&mut self, pages: &mut Pages) {
        std::mem::replace(self, Sequence::new(self.steadiness)).release(pages);
    }

    /// Adds tokens, and asks for the logits of the last `scored`.
    pub fn extend(&mut self, tokens: &[u32], scored: usize) {
        self.tokens.extend(tokens);
        self.ends.push(self.tokens.len());
        self.first_scored = self.tokens.len() - scored;
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn unread(&self) -> usize {
        self.tokens.len() - self.filled
    }

    pub fn has_pages(&self) -> bool {
        !self.pages.is_empty()
    }

    pub fn missing_pages(&self) -> usize {
        self.tokens.len().div_ceil(PAGE) - self.pages.len()
    }

    pub fn take_pages(&mut self, pages: &mut Pages) {
        self.pages.extend(pages.take(self.missing_pages()));
    }

    /// Its tokens will be read again when they are next needed.
    pub fn release(&mut self, pages: &mut Pages) {
        self.pages.drain(..).rev().for_each(|page| pages.release(page));
        self.filled = 0;
    }

    /// The tokens that the one at `position` was given with.
    fn given_with(&self, position: usize) -> Range<usize> {
        let index = self.ends.partition_point(|&end| end <= position);
        index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]
    }

    fn prefix(&self, page: usize, pages: &Pages) -> Option<Prefix> {
        let tokens = self.tokens.get(page * PAGE..(page + 1) * PAGE)?;
        let is_long = self.given_with((page + 1) * PAGE - 1).end > self.steadiness.length;
        let before = page.checked_sub(1).map(|before| self.pages[before]);
        pages.prefix(before, is_long, tokens).filter(|_| !is_long || self.steadiness.rereads)
    }

    /// The prefix that its next page will hold, if a page of another sequence would do as well.
    pub fn next_prefix(&self, pages: &Pages) -> Option<Prefix> {
        let page = self.filled / PAGE;
        if (page + 1) * PAGE <= self.first_scored { self.prefix(page, pages) } else { None }
    }

    /// Takes the pages that already hold its next tokens, and says how many tokens that spares it.
    pub fn reuse(&mut self, pages: &mut Pages) -> usize {
        let before = self.filled;
        while let Some(shared) = self.next_prefix(pages).and_then(|prefix| pages.share(&prefix)) {
            let index = self.filled / PAGE;
            match self.pages.get_mut(index) {
                Some(own) => pages.release(std::mem::replace(own, shared)),
                None => self.pages.push(shared),
            }
            self.filled = (index + 1) * PAGE;
        }
        self.filled - before
    }

    /// Adds its next `count` tokens to a step, and gives the rows of the logits that are theirs.
    pub fn join(&self, step: &mut Step, count: usize) -> Range<usize> {
        let (sequence, first_row) = (step.tables.len(), step.scored.len());
        for position in self.filled..self.filled + count {
            let (token, Range { start, end: length }) = (self.tokens[position], self.given_with(position));
            step.scored.extend((position >= self.first_scored).then_some(step.tokens.len()));
            step.tokens.push(PackedToken { token, sequence, position, start, length });
        }
        step.tables.push(self.pages.clone());
        first_row..step.scored.len()
    }

    /// Notes that a step has read its next `count` tokens.
    pub fn advance(&mut self, count: usize, pages: &mut Pages) {
        for index in self.filled / PAGE..(self.filled + count) / PAGE {
            if let Some(prefix) = self.prefix(index, pages) {
                self.pages[index] = pages.publish(self.pages[index], prefix);
            }
        }
        self.filled += count;
        self.first_scored = self.first_scored.max(self.filled);
    }
}
