//! A cursor over GGUF's primitives that cannot run past the end of the file.

use crate::error::Problem;

const MAX_NAME_BYTES: u64 = 1024;

pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8], position: usize) -> Self {
        Self { bytes, position }
    }

    pub(super) fn position(&self) -> usize {
        self.position
    }

    pub(super) fn take(&mut self, length: u128) -> Result<&'a [u8], Problem> {
        let end = self.position as u128 + length;
        if end > self.bytes.len() as u128 {
            return Err(Problem::truncated(self.bytes.len() as u64, end));
        }
        let taken = &self.bytes[self.position..end as usize];
        self.position = end as usize;
        Ok(taken)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N as u128)?);
        Ok(array)
    }

    pub(super) fn u32(&mut self) -> Result<u32, Problem> {
        self.array().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64, Problem> {
        self.array().map(u64::from_le_bytes)
    }

    pub(super) fn string(&mut self) -> Result<&'a [u8], Problem> {
        let length = self.u64()?;
        self.take(length.into())
    }

    pub(super) fn name(&mut self) -> Result<String, Problem> {
        let length = bounded(self.u64()?, MAX_NAME_BYTES, "bytes in a name")?;
        Ok(String::from_utf8_lossy(self.take(length.into())?).into_owned())
    }
}

pub(super) fn bounded(count: u64, limit: u64, what: &str) -> Result<u64, Problem> {
    if count > limit {
        return Err(Problem::damaged(format!("the header claims {count} {what}, and the limit is {limit}")));
    }
    Ok(count)
}
