//! Rust values as filters' static arguments.

use std::path::{Path, PathBuf};

use std::time::Duration;

use toml::Value;

use super::buffer::Buffer;
use crate::filter::{BoundValue, Numeric, Parameter, Role, Scalar};

/// Which of a filter's arguments: a name, or an index among those that a caller can give, from 0.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum ArgKey<'a> {
    /// As in the filter's signature.
    Name(&'a str),
    /// The packet, scratch and outputs do not count.
    Index(usize),
}

impl<'a> From<&'a str> for ArgKey<'a> {
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl From<usize> for ArgKey<'_> {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// A static argument's value. It is checked against the parameter's type, as a config's would be.
///
/// | From | For |
/// |---|---|
/// | a number, `bool`, [`Duration`] | a scalar; a number is also a state buffer's length |
/// | an array, a slice or a `Vec` of numbers | a vector such as `uint4`, or a buffer's contents |
/// | the same of strings | a table's entries |
/// | a string | a choice, a rate, an expression, or the file of a table or a buffer |
/// | a [`Path`] | the file of a table or a buffer |
/// | a `&`[`Buffer`] | an input or a state buffer |
/// | [`Arg::bytes`] | a number, a vector or a buffer's contents |
#[derive(Clone)]
pub struct Arg(Form);

#[derive(Clone)]
enum Form {
    Value(Value),
    Bytes(Vec<u8>),
    Buffer(BoundValue),
    Unfit(&'static str),
}

impl Arg {
    /// The value as it lies in the device's memory: little-endian, and as long as the type.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Form::Bytes(bytes.into()))
    }

    /// What a config would say, and the buffer that takes the place of the one that this describes.
    pub(super) fn for_parameter(self, parameter: &Parameter) -> Result<(Value, Option<BoundValue>), String> {
        let contents = |form: &str, text: String| Value::Table([(form.to_owned(), text.into())].into_iter().collect());
        match (self.0, &parameter.role) {
            (Form::Value(value), _) => Ok((value, None)),
            (Form::Bytes(bytes), Role::Input(_) | Role::State(_)) => Ok((contents("hex", hex::encode(bytes)), None)),
            (Form::Bytes(bytes), Role::Scalar(Scalar::Number(numeric))) => Ok((decode(*numeric, &bytes)?, None)),
            (Form::Bytes(_), _) => Err(format!("a {} takes no raw bytes; give its value", parameter.spelling)),
            (Form::Buffer(buffer), role @ (Role::Input(_) | Role::State(_))) => {
                let (elements, size) = buffer.shape();
                let stand_in = match role {
                    Role::State(_) => Value::Integer(elements as i64),
                    _ => contents("text", "\0".repeat(elements * size)),
                };
                Ok((stand_in, Some(buffer)))
            }
            (Form::Buffer(_), _) => Err(format!("a {} takes no buffer; give its value", parameter.spelling)),
            (Form::Unfit(why), _) => Err(why.to_owned()),
        }
    }
}

fn decode(numeric: Numeric, bytes: &[u8]) -> Result<Value, String> {
    fn convert(value: serde_json::Value) -> Value {
        match value {
            serde_json::Value::Array(lanes) => Value::Array(lanes.into_iter().map(convert).collect()),
            serde_json::Value::String(not_finite) => Value::Float(not_finite.parse().unwrap_or(f64::NAN)),
            float if float.is_f64() => Value::Float(float.as_f64().unwrap_or_default()),
            integer => integer.as_i64().map_or_else(|| integer.to_string().into(), Value::Integer),
        }
    }
    let value = numeric.decode(bytes).next().filter(|_| bytes.len() == numeric.size());
    value.map(convert).ok_or_else(|| format!("a {} is {} bytes, not {}", numeric.c_name(), numeric.size(), bytes.len()))
}

macro_rules! from_values {
    ($($($kind:ty),* => $convert:expr;)*) => {$($(
        impl From<$kind> for Arg {
            fn from(value: $kind) -> Self {
                Self(Form::Value($convert(value)))
            }
        }
    )*)*};
}

/// TOML's integers end at 2^63, and text carries the rest.
fn integer(number: impl TryInto<i64> + ToString + Copy) -> Value {
    number.try_into().map_or_else(|_| number.to_string().into(), Value::Integer)
}

from_values! {
    i8, u8, i16, u16, i32, u32, i64, u64, usize => integer;
    f32, f64, bool, &str, String => Value::from;
    &String => |text: &String| Value::from(text.as_str());
    Duration => |time: Duration| Value::from(format!("{}s {}ns", time.as_secs(), time.subsec_nanos()));
}

impl From<&Path> for Arg {
    fn from(path: &Path) -> Self {
        path.to_str().map_or(Self(Form::Unfit("the path is not UTF-8; rename the file")), Self::from)
    }
}

impl From<&PathBuf> for Arg {
    fn from(path: &PathBuf) -> Self {
        path.as_path().into()
    }
}

impl<T> From<&Buffer<T>> for Arg {
    fn from(buffer: &Buffer<T>) -> Self {
        Self(Form::Buffer(buffer.value.clone()))
    }
}

impl<T: Into<Self>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        let value = |item: T| if let Form::Value(value) = item.into().0 { Some(value) } else { None };
        let values: Option<Vec<Value>> = items.into_iter().map(value).collect();
        Self(values.map_or(Form::Unfit("a list holds only numbers and text"), |values| Form::Value(values.into())))
    }
}

impl<T: Into<Self>, const N: usize> From<[T; N]> for Arg {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}

impl<T: Into<Self> + Clone> From<&Vec<T>> for Arg {
    fn from(items: &Vec<T>) -> Self {
        items.clone().into()
    }
}

impl<T: Into<Self> + Clone> From<&[T]> for Arg {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}
