//! The memory of all requests together: their bodies, what is made of those, and replies that have not been read.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytesize::ByteSize;

use super::client::{Client, Wait};

/// A client that the server has waited for this long gives up its memory to one that needs it.
const PATIENCE: Duration = Duration::from_secs(1);

/// No request waits for a larger one, or is refused because large ones have all the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    /// It is never refused, since the count of connections bounds these.
    Small,
    Medium,
    /// It must leave a quarter of the budget free.
    Large,
}

impl Size {
    pub(super) fn of(bytes: usize) -> Self {
        match bytes {
            ..=0x4_0000 => Self::Small,
            0x4_0001..=0x40_0000 => Self::Medium,
            _ => Self::Large,
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum NoRoom {
    #[error(
        "server busy, please try again; other requests hold the memory that this one needs, \
         and KEEL_REQUEST_MEMORY sets how much there is"
    )]
    Now,
    #[error(
        "the request and its reply need more than the {0} of memory that one may have; \
         ask for less at once, or raise KEEL_REQUEST_MEMORY"
    )]
    Ever(ByteSize),
}

pub(super) struct Budget {
    capacity: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    used: usize,
    opened: u64,
    /// One that is dismissed leaves at once, since its memory is about to be free.
    holders: HashMap<u64, Holder>,
}

struct Holder {
    bytes: usize,
    /// A request from inside the process has none.
    client: Option<Arc<Client>>,
}

/// One request's share of the budget, which is given back when this is dropped.
pub(super) struct Account {
    budget: Arc<Budget>,
    id: u64,
}

impl Budget {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, ledger: Mutex::default() })
    }

    pub(super) fn open(self: &Arc<Self>, client: Option<Arc<Client>>) -> Arc<Account> {
        let mut ledger = self.ledger();
        ledger.opened += 1;
        let id = ledger.opened;
        ledger.holders.insert(id, Holder { bytes: 0, client });
        Arc::new(Account { budget: Arc::clone(self), id })
    }

    pub(super) fn used(&self) -> usize {
        self.ledger().used
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What all requests together may hold, if one is to have `own` bytes. A small one has no limit.
fn ceiling_for(own: usize, capacity: usize) -> Result<Option<usize>, NoRoom> {
    let ceiling = match Size::of(own) {
        Size::Small => return Ok(None),
        Size::Medium => capacity,
        Size::Large => capacity / 4 * 3,
    };
    if own > ceiling { Err(NoRoom::Ever(ByteSize(ceiling as u64))) } else { Ok(Some(ceiling)) }
}

impl Ledger {
    /// Dismisses stalled clients, the longest stalled first, until the holder `id` can have `more` bytes.
    fn make_room(&mut self, id: u64, more: usize, capacity: usize) -> Result<(), NoRoom> {
        let own = self.holders.get(&id).ok_or(NoRoom::Now)?.bytes.saturating_add(more);
        let Some(ceiling) = ceiling_for(own, capacity)? else { return Ok(()) };
        while self.used + more > ceiling {
            let others = self.holders.iter().filter(|(other, holder)| **other != id && holder.bytes > 0);
            let waits = others.filter_map(|(id, holder)| Some((holder.client.as_ref()?.wait()?.1, *id)));
            let (_, idlest) =
                waits.min().filter(|(since, _)| since.elapsed() >= PATIENCE).ok_or(NoRoom::Now)?;
            self.close(idlest).inspect(|client| client.dismiss());
        }
        Ok(())
    }

    fn add(&mut self, id: u64, bytes: usize) {
        if let Some(holder) = self.holders.get_mut(&id) {
            holder.bytes += bytes;
            self.used += bytes;
        }
    }

    fn close(&mut self, id: u64) -> Option<Arc<Client>> {
        let holder = self.holders.remove(&id)?;
        self.used -= holder.bytes;
        holder.client
    }
}

impl Account {
    /// Charges for memory that is about to be used, if there is room for it.
    pub(super) fn charge(&self, bytes: usize) -> Result<(), NoRoom> {
        let mut ledger = self.budget.ledger();
        ledger.make_room(self.id, bytes, self.budget.capacity).map(|()| ledger.add(self.id, bytes))
    }

    /// Refuses `bytes` more if they could not be had even on an idle server.
    pub(super) fn foresee(&self, bytes: usize) -> Result<(), NoRoom> {
        ceiling_for(self.bytes().saturating_add(bytes), self.budget.capacity).map(drop)
    }

    /// Charges for memory that is in use already, and says whether there was room for it.
    pub(super) fn overdraw(&self, bytes: usize) -> bool {
        let mut ledger = self.budget.ledger();
        let fits = ledger.make_room(self.id, bytes, self.budget.capacity).is_ok();
        ledger.add(self.id, bytes);
        fits
    }

    pub(super) fn release(&self, bytes: usize) {
        let ledger = &mut *self.budget.ledger();
        if let Some(holder) = ledger.holders.get_mut(&self.id) {
            ledger.used -= bytes.min(holder.bytes);
            holder.bytes = holder.bytes.saturating_sub(bytes);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.budget.ledger().holders.get(&self.id).map_or(0, |holder| holder.bytes)
    }

    pub(super) fn size(&self) -> Size {
        Size::of(self.bytes())
    }

    /// Whether the client has yet to read what was sent, so that no more can be.
    pub(super) fn is_reader_behind(&self) -> bool {
        let ledger = self.budget.ledger();
        let wait = ledger.holders.get(&self.id).and_then(|holder| holder.client.as_ref()?.wait());
        matches!(wait, Some((Wait::Reader, _)))
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.ledger().close(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_requests_leave_room_for_smaller_ones() {
        let budget = Budget::new(16 << 20);
        let [large, late, medium, small] = [(); 4].map(|()| budget.open(None));
        assert_eq!(large.charge(13 << 20), Err(NoRoom::Ever(ByteSize::mib(12))));
        assert_eq!([large.charge(10 << 20), late.charge(5 << 20)], [Ok(()), Err(NoRoom::Now)]);
        assert_eq!([medium.charge(4 << 20), late.charge(2 << 20)], [Ok(()), Ok(())]);
        assert_eq!([small.charge(1 << 20), small.charge(1 << 18)], [Err(NoRoom::Now), Ok(())]);
        assert!(!late.overdraw(1));
        late.release(1);
        drop((large, medium, small));
        assert_eq!(budget.used(), 2 << 20);
    }
}
