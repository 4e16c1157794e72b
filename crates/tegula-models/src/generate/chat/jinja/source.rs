//! Spellings that Python's Jinja reads, and MiniJinja does not.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::{Result, failure};

pub fn respelled(source: &str, syntax: &SyntaxConfig) -> Result<String> {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let tokens = tokenize(&source, false, syntax.clone()).collect::<Result<Vec<_>>>()?;
    let (mut respelled, mut copied) = (String::new(), 0);
    for (index, (token, span)) in tokens.iter().enumerate() {
        let [before, after] = [index.wrapping_sub(1), index + 1].map(|index| tokens.get(index).map(|(token, _)| token));
        let (start, end) = (span.start_offset as usize, span.end_offset as usize);
        let spelling = match (before, token, after) {
            // This block only marks the assistant's words for training. What remains of it is its scope.
            (Some(Token::BlockStart), Token::Ident("generation"), _) => "with".to_owned(),
            (Some(Token::BlockStart), Token::Ident("endgeneration"), _) => "endwith".to_owned(),
            (_, Token::Colon, Some(Token::BlockEnd)) => " ".to_owned(),
            (_, Token::String(_), _) => common_escapes(&source[start..end])?,
            _ => continue,
        };
        respelled.extend([&source[copied..start], &spelling]);
        copied = end;
    }
    Ok(respelled + &source[copied..])
}

/// A string literal with only the escapes that mean the same in both.
fn common_escapes(literal: &str) -> Result<String> {
    let (mut common, mut characters) = (String::new(), literal.chars());
    while let Some(c) = characters.next() {
        match if c == '\\' { characters.next() } else { None } {
            None => common.push(c),
            Some('\n') => {}
            Some('a') => common.push('\x07'),
            Some('v') => common.push('\x0b'),
            Some('/') => common += r"\\/",
            Some('N') => return Err(failure(r"the escape \N{...} is not supported")),
            Some('U') => {
                let number = u32::from_str_radix(&String::from_iter(characters.by_ref().take(8)), 16).ok();
                let meant =
                    number.and_then(char::from_u32).ok_or_else(|| failure(r"a \U escape is not a character"))?;
                common.extend(meant.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\u{unit:04x}")));
            }
            Some(other) => common.extend([c, other]),
        }
    }
    Ok(common)
}
