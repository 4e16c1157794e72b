//! Writes to standard output and standard error. `println!` is never used: it panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

/// Prints a line of the result.
pub fn line(line: impl Display) -> io::Result<()> {
    text(format_args!("{line}\n"))
}

/// Prints a piece of the result.
pub fn text(text: impl Display) -> io::Result<()> {
    io::stdout().write_all(defused(&text.to_string()).as_bytes())
}

/// Prints a message on standard error, where a failure has nowhere to be reported.
pub fn notice(kind: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{kind}: {}", printable(&message.to_string()));
}

/// Whether the error only means that standard output was closed early, as `head` does.
pub fn reader_has_left(error: &anyhow::Error) -> bool {
    error.chain().next().and_then(|outermost| outermost.downcast_ref()).map(io::Error::kind)
        == Some(io::ErrorKind::BrokenPipe)
}

/// Text from a user's file, on one line, with control characters escaped.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Escapes control characters, but keeps the lines. The escapes are JSON's, so JSON text keeps its meaning.
pub fn defused(text: &str) -> String {
    text.chars()
        .map(|c| if steers(c) && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() })
        .collect()
}

/// Control characters, Unicode line separators and bidirectional controls.
fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Which side of its column a cell keeps to.
#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

/// Prints rows in aligned columns.
pub fn table<const N: usize>(align: [Align; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let cells = row.into_iter().zip(widths).zip(align).map(|((cell, width), align)| {
            let padding = " ".repeat(width - cell.chars().count());
            match align {
                Align::Left => cell + &padding,
                Align::Right => padding + &cell,
            }
        });
        line(cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
