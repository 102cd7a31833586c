//! What templates use of Python, beyond minijinja's own `pycompat`.

use std::ops::Range;

use minijinja::formatting::{FormatStyle, format};
use minijinja::value::{Kwargs, Tuple, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

pub fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// The indices that Python's `[start:end]` takes of so many items.
fn sliced(size: usize, start: Option<isize>, end: Option<isize>) -> Range<usize> {
    let place = |at: isize| if at < 0 { size.saturating_add_signed(at) } else { size.min(at.unsigned_abs()) };
    let start = start.map_or(0, place);
    start..end.map_or(size, place).max(start)
}

fn split(text: &str, from_end: bool, arguments: &[Value]) -> Result<Value, Error> {
    let (separator, most, named): (Option<&str>, Option<i64>, Kwargs) = from_args(arguments)?;
    let separator = separator.or(named.get("sep")?);
    let most = most.or(named.get("maxsplit")?).and_then(|most| usize::try_from(most).ok()).unwrap_or(text.len());
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    let mut parts: Vec<String> = match separator {
        Some("") => return Err(invalid("empty separator")),
        Some(separator) if from_end => text.rsplitn(most + 1, separator).map(String::from).collect(),
        Some(separator) => text.splitn(most + 1, separator).map(String::from).collect(),
        None if from_end => words(&reversed(text), most).into_iter().map(reversed).collect(),
        None => words(text, most).into_iter().map(String::from).collect(),
    };
    if from_end {
        parts.reverse();
    }
    Ok(Value::from(parts))
}

fn words(text: &str, most_cuts: usize) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let end = rest.find(char::is_whitespace).filter(|_| words.len() < most_cuts).unwrap_or(rest.len());
        words.push(&rest[..end]);
        rest = rest[end..].trim_start();
    }
    words
}

fn partition(text: &str, from_end: bool, arguments: &[Value]) -> Result<Value, Error> {
    let (separator,): (&str,) = from_args(arguments)?;
    let halves = if from_end { text.rsplit_once(separator) } else { text.split_once(separator) };
    let whole = if from_end { ["", "", text] } else { [text, "", ""] };
    let parts = halves.map_or(whole, |(before, after)| [before, separator, after]);
    Ok(Value::from(Tuple::from(parts.map(Value::from))))
}

/// The methods that look for something in `text[start:end]`.
fn search(state: &mut State, text: &str, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let (wanted, start, end): (Value, Option<isize>, Option<isize>) = from_args(arguments)?;
    let range = sliced(text.chars().count(), start, end);
    let part = Value::from(text.chars().take(range.end).skip(range.start).collect::<String>());
    let found = pycompat::unknown_method_callback(state, &part, &method.replace("index", "find"), &[wanted])?;
    match found.as_usize() {
        Some(at) if method.ends_with("find") || method.ends_with("index") => Ok(Value::from(range.start + at)),
        None if method.ends_with("index") => Err(invalid("substring not found")),
        _ => Ok(found),
    }
}

pub fn pad(text: &str, method: &str, width: u16, fill: Option<&str>) -> String {
    let missing = usize::from(width).saturating_sub(text.chars().count());
    let before = match method {
        "ljust" => 0,
        "center" => missing / 2 + (missing & usize::from(width) & 1),
        _ => missing,
    };
    let (sign, digits) = text.split_at(usize::from(method == "zfill" && text.starts_with(['+', '-'])));
    let fill = fill.unwrap_or(if method == "zfill" { "0" } else { " " });
    format!("{sign}{}{digits}{}", fill.repeat(before), fill.repeat(missing - before))
}

fn string_method(state: &mut State, text: &str, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let affix = || from_args::<(&str,)>(arguments).map(|(affix,)| affix);
    Ok(match method {
        "split" | "rsplit" => split(text, method == "rsplit", arguments)?,
        "partition" | "rpartition" => partition(text, method == "rpartition", arguments)?,
        "removeprefix" => text.strip_prefix(affix()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(affix()?).unwrap_or(text).into(),
        "index" | "rindex" => search(state, text, method, arguments)?,
        "find" | "rfind" | "count" | "startswith" | "endswith" if arguments.len() > 1 => {
            search(state, text, method, arguments)?
        }
        "ljust" | "rjust" | "center" | "zfill" => {
            let (width, fill) = from_args(arguments)?;
            pad(text, method, width, fill).into()
        }
        "casefold" => text.to_lowercase().replace('ß', "ss").into(),
        "isdecimal" => (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())).into(),
        "splitlines" if arguments.last().is_some_and(Value::is_kwargs) => {
            let (named,): (Kwargs,) = from_args(arguments)?;
            pycompat::unknown_method_callback(state, &text.into(), method, &[named.get("keepends")?])?
        }
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

fn list_method(list: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    match method {
        "copy" => Ok(list.clone()),
        "count" => {
            let (wanted,): (Value,) = from_args(arguments)?;
            Ok(list.try_iter()?.filter(|item| *item == wanted).count().into())
        }
        "index" => {
            let (wanted, start, end): (Value, Option<isize>, Option<isize>) = from_args(arguments)?;
            let items: Vec<_> = list.try_iter()?.collect();
            let found = sliced(items.len(), start, end).find(|at| items[*at] == wanted);
            found.map(Value::from).ok_or_else(|| invalid("the value is not in the list"))
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}

/// transformers' sandbox forbids the methods that change a value, so a copy may be the value itself.
pub fn method(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let result = match value.kind() {
        ValueKind::String => string_method(state, value.as_str().unwrap_or_default(), method, arguments),
        ValueKind::Seq | ValueKind::Iterable => list_method(value, method, arguments),
        ValueKind::Map if method == "copy" => Ok(value.clone()),
        _ => Err(ErrorKind::UnknownMethod.into()),
    };
    match result {
        Err(error) if error.kind() == ErrorKind::UnknownMethod => {
            pycompat::unknown_method_callback(state, value, method, arguments)
        }
        known => known,
    }
}

/// `left % right`, which formats if `left` is a string.
pub fn remainder(left: Value, right: Value) -> Result<Value, Error> {
    if let Some(text) = left.as_str() {
        let values = if right.is_tuple() { right.try_iter()?.collect() } else { vec![right] };
        return format(FormatStyle::Printf, text, &values).map(Value::from);
    }
    if left.is_integer() && right.is_integer() {
        let (left, right) = (i128::try_from(left)?, i128::try_from(right)?);
        let rest = left.checked_rem(right).ok_or_else(|| invalid("modulo by zero"))?;
        return Ok(Value::from((rest + right) % right));
    }
    let (left, right) = (f64::try_from(left)?, f64::try_from(right)?);
    Ok(Value::from(left - right * (left / right).floor()))
}

/// To Jinja2, anything with a length that can be indexed.
pub fn is_sequence(value: &Value) -> bool {
    use ValueKind::{Iterable, Map, Seq, String, Undefined};
    matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
}
