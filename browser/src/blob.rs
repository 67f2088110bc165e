//! A model's file as the browser holds it, mostly on a disk. Only a worker may wait for its bytes.

use std::io;

use js_sys::Uint8Array;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{Blob, FileReaderSync};

pub struct BlobFile(pub Blob);

impl keel_engine::ReadAt for BlobFile {
    fn length(&self) -> u64 {
        self.0.size() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let piece = self.0.slice_with_f64_and_f64(offset as f64, (offset + buffer.len() as u64) as f64);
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
