//! The pages of `top`, as lines for a window of any size.

mod layout;
mod view;

pub use layout::Size;

use crate::engine::summary::Summary;
use crate::error::Error;
use crate::text::printable;
use layout::{alarm, fit};
use view::View;

pub fn page(now: &Summary, before: Option<&Summary>, size: Size) -> Vec<String> {
    let view = View::new(now, before);
    fit(view.headlines(), &view.tables(), size)
}

pub fn waiting(error: &Error, size: Size) -> Vec<String> {
    let message = printable(&error.to_string());
    let cause: Vec<char> = message.split("; ").next().unwrap_or_default().chars().collect();
    let lines = [alarm("waiting for the daemon; q quits".into(), true)].into_iter();
    fit(lines.chain(cause.chunks(size.columns.max(1)).map(String::from_iter)).collect(), &[], size)
}
