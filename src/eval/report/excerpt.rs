//! The start and the end of a list that may be too long for a page.

use std::collections::VecDeque;

use maud::{Markup, Render};

#[derive(Default)]
pub struct Excerpt {
    /// In bytes.
    limit: usize,
    size: usize,
    start: Vec<Markup>,
    end: VecDeque<Markup>,
    left_out: usize,
}

impl Excerpt {
    pub fn new(limit: usize) -> Excerpt {
        Excerpt { limit, ..Excerpt::default() }
    }

    pub fn push(&mut self, item: Markup) {
        self.size += item.0.len();
        if self.end.is_empty() && self.left_out == 0 && self.size <= self.limit / 2 {
            return self.start.push(item);
        }
        self.end.push_back(item);
        while let Some(dropped) = self.end.pop_front_if(|_| self.size > self.limit) {
            (self.size, self.left_out) = (self.size - dropped.0.len(), self.left_out + 1);
        }
    }

    pub fn count(&self) -> usize {
        self.start.len() + self.left_out + self.end.len()
    }

    /// `whole` says where to find what is left out.
    pub fn show(&self, whole: impl Render) -> Markup {
        maud::html! {
            @for item in &self.start { (item) }
            @if self.left_out > 0 { li.gap { (self.left_out) " more are left out to keep this page quick. " (whole) } }
            @for item in &self.end { (item) }
        }
    }
}
