//! Embeddings for a person to read: how alike the texts are, by the cosine of their vectors.

use anyhow::Result;
use tegula::{Tensor, ops};

use crate::print::{self, Align};

pub const MAX_TEXTS: usize = 1000;
/// More columns than this would not fit a terminal.
const MAX_COLUMNS: usize = 10;
const SHOWN_VALUES: usize = 6;

pub fn print(texts: &[String], vectors: &Tensor) -> Result<()> {
    let count = texts.len();
    if count == 0 {
        print::notice("warning", "there were no lines to embed");
        return Ok(());
    } else if count == 1 {
        let values = vectors.to_vec::<f32>()?;
        let first: Vec<_> = values.iter().take(SHOWN_VALUES).map(|value| format!("{value:.4}")).collect();
        print::line(format_args!("f32[{}]  {} …", values.len(), first.join(" ")))?;
        return Ok(print::line("Give two or more inputs to compare them; -o FILE.npy and --json give all values.")?);
    }
    let units = (vectors / ops::maximum((vectors * vectors)?.sum(1, true)?.sqrt()?, f32::MIN_POSITIVE)?)?;
    let cosines = ops::linear(&units, &units, None)?.to_vec::<f32>()?;
    let (heading, cells): (String, Vec<String>) = if count <= MAX_COLUMNS {
        let cells = |row: &[f32]| row.iter().map(|cosine| format!("{cosine:7.3}")).collect();
        ((1..=count).map(|number| format!("{number:7}")).collect(), cosines.chunks(count).map(cells).collect())
    } else {
        let nearest = |(own, row): (usize, &[f32])| {
            let best = (0..count).filter(|&other| other != own).max_by(|&a, &b| row[a].total_cmp(&row[b]));
            best.map(|other| format!("{:7} {:7.3}", other + 1, row[other]))
        };
        ("nearest  cosine".into(), cosines.chunks(count).enumerate().filter_map(nearest).collect())
    };
    let rows = (1..).zip(cells).zip(texts).map(|((number, cells), text)| [number.to_string(), cells, text.clone()]);
    let heading = [String::new(), heading, String::new()];
    Ok(print::table([Align::Right, Align::Right, Align::Left], [heading].into_iter().chain(rows))?)
}
