//! Writes to standard output and standard error. `println!` is never used: it panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

/// Prints a line of the result.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Prints a message on standard error, where a failure has nowhere to be reported.
pub fn notice(kind: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{kind}: {message}");
}

/// Whether the error only means that standard output was closed early, as `head` does.
pub fn reader_has_left(error: &anyhow::Error) -> bool {
    error.chain().next().and_then(|outermost| outermost.downcast_ref()).map(io::Error::kind)
        == Some(io::ErrorKind::BrokenPipe)
}

/// Text from a user's file, with control characters spelled out so that they cannot steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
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
