//! Casts between numbers and strings.

use tegula_core::{DType, Element, Result, error};
use tegula_runtime::{Device, Tensor};

use crate::{ElementType, Strings};

/// As many as ONNX Runtime writes, of a float of any type.
const SIGNIFICANT_DIGITS: i32 = 8;

/// Each number as text. A bool is `0` or `1`.
pub fn spelled(x: &Tensor) -> Result<Strings> {
    fn each<T: Element>(x: &Tensor, spell: fn(T) -> String) -> Result<Strings> {
        Strings::new(&x.sizes()?, x.to(Device::Cpu)?.cast(T::DTYPE)?.to_vec()?.into_iter().map(spell))
    }
    match x.dtype() {
        DType::U64 => each(x, |number: u64| number.to_string()),
        dtype if dtype.is_float() => each(x, spell_float),
        _ => each(x, |number: i64| number.to_string()),
    }
}

/// As C's `%.8g`, but with ONNX's names for what is not finite.
fn spell_float(number: f64) -> String {
    let scientific = format!("{number:.*e}", SIGNIFICANT_DIGITS as usize - 1);
    let Some((mantissa, Ok(exponent))) = scientific.split_once('e').map(|(head, tail)| (head, tail.parse::<i32>()))
    else {
        return scientific.replace("inf", "INF");
    };
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    match exponent {
        -4..SIGNIFICANT_DIGITS => trimmed(&format!("{number:.*}", (SIGNIFICANT_DIGITS - 1 - exponent) as usize)),
        _ => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// The number in each text, in the widest type of the kind of `to`.
pub fn parsed(x: &Strings, to: ElementType) -> Result<Tensor> {
    fn each<T: Element>(x: &Strings, to: ElementType, parse: fn(&str) -> Option<T>) -> Result<Tensor> {
        let number = |text: &str| parse(text.trim()).ok_or_else(|| error!(InvalidArgument, "{text:?} is no {to}"));
        let numbers = x.texts()?.into_iter().map(|text| number(text)).collect::<Result<Vec<T>>>()?;
        Tensor::from_slice(&numbers, &x.sizes()?[..])
    }
    match to.dtype() {
        Some(DType::U64) => each(x, to, |text| u64::try_from(whole_part(text)?).ok()),
        Some(dtype) if !dtype.is_float() => each(x, to, |text| i64::try_from(whole_part(text)?).ok()),
        _ => each(x, to, |text| text.parse::<f64>().ok()),
    }
}

fn whole_part(text: &str) -> Option<i128> {
    let of_float = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| number as i128);
    text.parse().ok().or_else(of_float)
}
