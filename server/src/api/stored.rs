//! Responses and their items, kept in memory so that a later request can name them. The longest unused go first.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keel_engine::Message;
use serde_json::Value;

/// What an entry or a JSON value takes besides its text.
const OVERHEAD_BYTES: usize = 256;

pub(super) struct Stored {
    capacity: usize,
    /// Conversations share their earlier items, so each thing counts itself for as long as it lives.
    used: Arc<AtomicUsize>,
    shelf: Mutex<Shelf>,
}

#[derive(Default)]
struct Shelf {
    /// Each has the time of its last use.
    entries: HashMap<String, (u64, Entry)>,
    by_use: BTreeMap<u64, String>,
    clock: u64,
}

#[derive(Clone)]
enum Entry {
    Item(Item),
    Response(Arc<Counted<Response>>),
}

pub(super) struct Counted<T> {
    pub value: T,
    pub bytes: usize,
    used: Arc<AtomicUsize>,
}

pub(super) type Item = Arc<Counted<Message>>;

pub(super) struct Response {
    pub json: String,
    /// The whole conversation, up to the end of its output.
    pub items: Vec<Item>,
    output_ids: Vec<String>,
}

impl Stored {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, used: Arc::default(), shelf: Mutex::default() }
    }

    pub(super) fn counted_item(&self, message: Message) -> Item {
        let Message { content, images, thinking, tool_calls, tool_call_id, role, .. } = &message;
        let calls = tool_calls.iter().map(|call| {
            call.id.len()
                + call.name.len()
                + call.arguments.iter().map(|(key, value)| key.len() + weight(value)).sum::<usize>()
        });
        let bytes = calls
            .chain(images.iter().map(|image| image.bytes().len()))
            .chain([content, thinking, tool_call_id, role].map(String::len))
            .sum();
        self.counted(message, bytes)
    }

    /// False if the conversation alone is larger than all the room.
    pub(super) fn keep(
        &self,
        id: &str,
        json: String,
        mut items: Vec<Item>,
        output: Vec<(String, Message)>,
    ) -> bool {
        let (output_ids, output): (Vec<_>, Vec<_>) =
            output.into_iter().map(|(id, message)| (id, self.counted_item(message))).unzip();
        items.extend_from_slice(&output);
        let bytes = json.len() + size_of_val(&items[..]);
        if items.iter().map(|item| item.bytes).sum::<usize>() + bytes + OVERHEAD_BYTES > self.capacity {
            return false;
        }
        let response = self.counted(Response { json, items, output_ids: output_ids.clone() }, bytes);
        let mut shelf = self.shelf();
        while self.used.load(Ordering::Relaxed) > self.capacity
            && let Some((_, oldest)) = shelf.by_use.pop_first()
        {
            shelf.entries.remove(&oldest);
        }
        output_ids.into_iter().zip(output).for_each(|(id, item)| shelf.put(id, Entry::Item(item)));
        shelf.put(id.into(), Entry::Response(response));
        true
    }

    pub(super) fn item(&self, id: &str) -> Option<Item> {
        if let Entry::Item(item) = self.shelf().touch(id)? { Some(item) } else { None }
    }

    pub(super) fn response(&self, id: &str) -> Option<Arc<Counted<Response>>> {
        if let Entry::Response(response) = self.shelf().touch(id)? { Some(response) } else { None }
    }

    pub(super) fn remove(&self, id: &str) -> Option<()> {
        let response = self.response(id)?;
        let mut shelf = self.shelf();
        response.value.output_ids.iter().map(String::as_str).chain([id]).for_each(|id| _ = shelf.take(id));
        Some(())
    }

    fn counted<T>(&self, value: T, bytes: usize) -> Arc<Counted<T>> {
        let bytes = bytes + OVERHEAD_BYTES;
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Arc::new(Counted { value, bytes, used: Arc::clone(&self.used) })
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shelf {
    fn put(&mut self, id: String, entry: Entry) {
        self.clock += 1;
        self.by_use.insert(self.clock, id.clone());
        self.entries.insert(id, (self.clock, entry));
    }

    fn take(&mut self, id: &str) -> Option<Entry> {
        let (time, entry) = self.entries.remove(id)?;
        self.by_use.remove(&time);
        Some(entry)
    }

    fn touch(&mut self, id: &str) -> Option<Entry> {
        self.take(id).inspect(|entry| self.put(id.into(), entry.clone()))
    }
}

impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => {
                OVERHEAD_BYTES + fields.iter().map(|(key, value)| key.len() + weight(value)).sum::<usize>()
            }
            _ => 0,
        }
}
