//! minijinja, set up as transformers sets up Jinja2.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, Value};
use serde_json::Value as Json;

use crate::python::{self, invalid};
use crate::{Sink, Slice, attempt};

const NAME: &str = "chat_template";

/// Python's `repr`, which writes exponents below -4 and from 16 on, with a sign and at least two digits.
fn python_float(value: f64) -> String {
    let text = format!("{value:?}");
    match text.split_once('e') {
        Some((digits, exponent)) => format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default()),
        None => text,
    }
}

/// Python's `str`.
fn python_string(value: &Value) -> String {
    let float = (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok());
    float.flatten().map_or_else(|| value.to_string(), python_float)
}

/// The arguments of Python's `json.dumps` that templates use.
struct JsonStyle {
    indent: Option<usize>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

impl JsonStyle {
    fn string(&self, text: &str) -> String {
        let quoted = Json::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escape = |unit: u16| if unit < 127 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
        quoted.encode_utf16().map(escape).collect()
    }

    fn enclose(&self, [open, close]: [char; 2], items: Vec<String>, depth: usize) -> String {
        let line = |depth: usize| match self.indent {
            Some(indent) if !items.is_empty() => format!("\n{}", " ".repeat(indent * depth)),
            _ => String::new(),
        };
        let inner = line(depth + 1);
        format!("{open}{inner}{}{}{close}", items.join(&format!("{}{inner}", self.item_separator)), line(depth))
    }

    fn write(&self, value: &Json, depth: usize) -> String {
        match value {
            Json::Number(number) if number.is_f64() => python_float(number.as_f64().unwrap_or_default()),
            Json::String(text) => self.string(text),
            Json::Array(items) => {
                self.enclose(['[', ']'], items.iter().map(|item| self.write(item, depth + 1)).collect(), depth)
            }
            Json::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                if self.sort_keys {
                    members.sort_by_key(|(key, _)| *key);
                }
                let member = |(key, value): (&String, &Json)| {
                    format!("{}{}{}", self.string(key), self.key_separator, self.write(value, depth + 1))
                };
                self.enclose(['{', '}'], members.into_iter().map(member).collect(), depth)
            }
            other => other.to_string(),
        }
    }
}

/// Unlike Jinja's own filter, transformers' escapes nothing for HTML.
fn tojson(value: Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let defaults = [if indent.is_some() { "," } else { ", " }, ": "].map(String::from);
    let [item_separator, key_separator] = separators.and_then(|pair| pair.try_into().ok()).unwrap_or(defaults);
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let (sort_keys, ensure_ascii) = (flag("sort_keys")?, flag("ensure_ascii")?);
    let style = JsonStyle { indent, item_separator, key_separator, sort_keys, ensure_ascii };
    Ok(style.write(&serde_json::to_value(&value).map_err(invalid)?, 0))
}

#[unsafe(no_mangle)]
extern "C" fn wl_template_new(
    source: Slice<u8>,
    format_now: extern "C" fn(Slice<u8>, &mut [u8; 256]) -> usize,
    error: Sink<u8>,
) -> Option<Box<Environment<'static>>> {
    attempt(&error, || {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_debug(false);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        minijinja_contrib::add_to_environment(&mut environment);
        environment.set_unknown_method_callback(python::method);
        environment.add_function("windlass_remainder", python::remainder);
        environment.add_filter("center", |text: &str, width: Option<u16>| {
            python::pad(text, "center", width.unwrap_or(80), None)
        });
        environment.add_test("sequence", python::is_sequence);
        environment.add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
        environment.set_formatter(|out, _, value| Ok(out.write_str(&python_string(value))?));
        environment.add_filter("string", python_string);
        environment.add_filter("tojson", tojson);
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
        environment.add_function("strftime_now", move |format: String| {
            let mut text = [0; 256];
            let size = format_now(Slice::of(format.as_bytes()), &mut text);
            String::from_utf8_lossy(&text[..size]).into_owned()
        });
        environment.add_template_owned(NAME, source.text()?.to_owned())?;
        Ok(Box::new(environment))
    })
}

#[unsafe(no_mangle)]
extern "C" fn wl_template_free(_: Option<Box<Environment<'static>>>) {}

#[unsafe(no_mangle)]
extern "C" fn wl_template_render(
    environment: &Environment<'static>,
    variables: Slice<u8>,
    out: Sink<u8>,
    error: Sink<u8>,
) -> bool {
    attempt(&error, || {
        let variables: Json = serde_json::from_slice(variables.get())?;
        out.put(environment.get_template(NAME)?.render(Serde(variables))?.as_bytes());
        Ok(())
    })
    .is_some()
}
