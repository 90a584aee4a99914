//! The first few of many things, in memory that does not grow with their number.

use std::collections::BinaryHeap;

/// Keeps the `limit` least items that it is offered, and counts them all.
pub struct Top<T> {
    kept: BinaryHeap<T>,
    limit: usize,
    offered: usize,
}

impl<T: Ord> Top<T> {
    /// With no items yet.
    pub fn new(limit: usize) -> Self {
        Self { kept: BinaryHeap::new(), limit, offered: 0 }
    }

    /// The `limit` least of `items`.
    pub fn of(limit: usize, items: impl IntoIterator<Item = T>) -> Self {
        let mut top = Self::new(limit);
        for item in items {
            top.offer(item);
        }
        top
    }

    /// Counts an item, and keeps it if it is among the least so far.
    pub fn offer(&mut self, item: T) {
        self.offered += 1;
        if self.kept.len() < self.limit {
            self.kept.push(item);
        } else if let Some(mut greatest) = self.kept.peek_mut()
            && item < *greatest
        {
            *greatest = item;
        }
    }

    /// How many items there were in all.
    pub fn offered(&self) -> usize {
        self.offered
    }

    /// The kept items, least first.
    pub fn into_sorted(self) -> Vec<T> {
        self.kept.into_sorted_vec()
    }
}
