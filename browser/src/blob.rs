//! A model's file as the browser holds it, mostly on a disk. Only a worker may wait for its bytes.

use std::io;

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;
use web_sys::{Blob, FileReaderSync};

#[wasm_bindgen]
pub struct BlobFile {
    name: String,
    blob: Blob,
    identity: Option<String>,
}

#[wasm_bindgen]
impl BlobFile {
    #[wasm_bindgen(constructor)]
    pub fn new(name: String, blob: Blob, identity: Option<String>) -> Self {
        Self { name, blob, identity }
    }
}

impl BlobFile {
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl keel_engine::ReadAt for BlobFile {
    fn length(&self) -> u64 {
        self.blob.size() as u64
    }

    fn identity(&self) -> Option<String> {
        self.identity.clone()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let piece = self.blob.slice_with_f64_and_f64(offset as f64, (offset + buffer.len() as u64) as f64);
        let read = piece.and_then(|piece| FileReaderSync::new()?.read_as_array_buffer(&piece));
        let bytes = Uint8Array::new(&read.map_err(described)?.into());
        if bytes.length() as usize != buffer.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        bytes.copy_to(buffer);
        Ok(())
    }
}

fn described(error: JsValue) -> io::Error {
    io::Error::other(String::from(error.unchecked_into::<js_sys::Error>().message()))
}
