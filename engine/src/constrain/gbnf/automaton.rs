//! Follows a grammar a byte at a time, with a stack for each way to read the text so far.
//!
//! Sets of stacks and the moves between them are remembered, so a walk over the vocabulary is mostly lookups.

use std::sync::Arc;

use llguidance::toktrie::{Recognizer, SimpleVob, TokTrie};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rules::{Rules, Symbol, failure};
use crate::error::{Error, Result, quoted};

/// The work for one token, which bounds how long it holds up the engine.
const MAX_STEPS: usize = 1 << 22;
/// With the next, these bound its memory at about 8 MiB.
const MAX_FRAMES: usize = 1 << 18;
/// With more frames, stacks and moves than this, what the present state does not need is forgotten.
const MAX_REMEMBERED: usize = 1 << 17;

/// An index into `frames`.
type Stack = u32;
/// The stack of a text that is complete.
const EMPTY: Stack = 0;
/// An index into `states`.
type State = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    /// The place of the symbol that comes next.
    next: u32,
    below: Stack,
}

#[derive(Clone)]
pub(crate) struct Automaton {
    rules: Arc<Rules>,
    byte_classes: [u8; 256],
    frames: Vec<Frame>,
    stacks: FxHashMap<Frame, Stack>,
    /// Each is in order, and its stacks are empty or have no rule on top.
    states: Vec<Arc<[Stack]>>,
    known: FxHashMap<Arc<[Stack]>, State>,
    /// By the first byte of a class.
    moves: FxHashMap<(State, u8), Option<State>>,
    state_sizes: usize,
    state: State,
    steps: usize,
}

impl Automaton {
    pub(crate) fn new(rules: Rules) -> Result<Self> {
        let (byte_classes, rules) = (rules.byte_classes(), Arc::new(rules));
        let mut automaton = Self::empty(Arc::clone(&rules), byte_classes);
        // Recursion on the left would otherwise be found in the middle of an answer.
        let mut visited = FxHashSet::default();
        for starts in rules.names.iter().map(|(rule, _)| &rules.starts[*rule]) {
            if !starts.iter().all(|start| visited.contains(&(*start as u32))) {
                let steps = automaton.steps;
                automaton = Self { steps, ..Self::empty(Arc::clone(&rules), byte_classes) };
                automaton.begin(starts)?;
                visited.extend(automaton.frames.iter().map(|frame| frame.next));
            }
        }
        let mut automaton = Self::empty(Arc::clone(&rules), byte_classes);
        automaton.begin(&rules.starts[rules.root])?;
        if automaton.states[automaton.state as usize].is_empty() {
            return Err(failure("it allows no text at all"));
        }
        Ok(automaton)
    }

    fn empty(rules: Arc<Rules>, byte_classes: [u8; 256]) -> Self {
        Self {
            rules,
            byte_classes,
            frames: vec![Frame { next: u32::MAX, below: EMPTY }],
            stacks: FxHashMap::default(),
            states: Vec::new(),
            known: FxHashMap::default(),
            moves: FxHashMap::default(),
            state_sizes: 0,
            state: 0,
            steps: 0,
        }
    }

    fn begin(&mut self, starts: &[usize]) -> Result<()> {
        let stacks = starts.iter().map(|&start| self.push(start, EMPTY)).collect();
        self.settle(stacks).map(|state| self.state = state)
    }

    pub(crate) fn may_end(&self) -> bool {
        self.states[self.state as usize].first() == Some(&EMPTY)
    }

    pub(crate) fn is_complete(&self) -> bool {
        *self.states[self.state as usize] == [EMPTY]
    }

    pub(crate) fn allowed(&mut self, trie: &TokTrie) -> Result<SimpleVob> {
        if self.frames.len() + self.state_sizes + self.moves.len() > MAX_REMEMBERED {
            self.forget();
        }
        self.steps = 0;
        let mut tokens = trie.alloc_token_set();
        let mut walk = Walk { path: vec![self.state], automaton: self, error: None };
        trie.add_bias(&mut walk, &mut tokens, &[]);
        walk.error.map_or(Ok(()), Err)?;
        let sets = self.states[self.state as usize].iter().filter_map(|&stack| match self.top(stack) {
            Symbol::Token(set) => Some(set),
            _ => None,
        });
        for set in sets.collect::<FxHashSet<_>>().into_iter().map(|set| &self.rules.token_sets[set]) {
            let count = trie.vocab_size() as u32;
            let ranges = if set.is_negated { &[0..=count][..] } else { &set.ranges };
            for token in
                ranges.iter().flat_map(|range| *range.start()..count.min(range.end().saturating_add(1)))
            {
                self.steps += set.ranges.len();
                self.require_room()?;
                if set.has(token) {
                    tokens.allow_token(token);
                }
            }
        }
        Ok(tokens)
    }

    /// The token is one that is allowed, by its id or by its bytes.
    pub(crate) fn take(&mut self, token: u32, bytes: &[u8]) -> Result<()> {
        self.steps = 0;
        let mut spelled = Some(self.state).filter(|_| !bytes.is_empty());
        for &byte in bytes {
            spelled = spelled.map(|state| self.after_byte(state, byte)).transpose()?.flatten();
        }
        let rules = Arc::clone(&self.rules);
        let is_it = |symbol| matches!(symbol, Symbol::Token(set) if rules.token_sets[set].has(token));
        let mut stacks = self.past(self.state, is_it);
        stacks.extend(spelled.iter().flat_map(|&state| self.states[state as usize].iter()));
        self.state = self.settle(stacks)?;
        Ok(())
    }

    fn after_byte(&mut self, state: State, byte: u8) -> Result<Option<State>> {
        let byte = self.byte_classes[usize::from(byte)];
        if let Some(&next) = self.moves.get(&(state, byte)) {
            return Ok(next);
        }
        let is_met = |symbol| matches!(symbol, Symbol::Byte(first, last) if (first..=last).contains(&byte));
        let mut stacks = self.past(state, is_met);
        let rules = Arc::clone(&self.rules);
        for &stack in Arc::clone(&self.states[state as usize]).iter() {
            let Symbol::Character(rule) = self.top(stack) else { continue };
            self.steps += rules.starts[rule].len() / 16;
            for &start in rules.starts[rule].iter().filter(|start| is_met(rules.symbols[**start])) {
                let rest = self.popped(stack);
                stacks.push(self.push(start + 1, rest));
            }
        }
        self.require_room()?;
        let next = (!stacks.is_empty()).then(|| self.settle(stacks)).transpose()?;
        self.moves.insert((state, byte), next);
        Ok(next)
    }

    /// The stacks of `state` whose top `is_met`, moved past that.
    fn past(&mut self, state: State, is_met: impl Fn(Symbol) -> bool) -> Vec<Stack> {
        let stacks = Arc::clone(&self.states[state as usize]);
        // To look at a stack costs far less than to make one.
        self.steps += 1 + stacks.len() / 16;
        let met: Vec<_> = stacks.iter().filter(|&&stack| is_met(self.top(stack))).collect();
        met.into_iter().map(|&stack| self.popped(stack)).collect()
    }

    /// Replaces each rule on top of a stack with its alternatives, until none has one.
    fn settle(&mut self, stacks: Vec<Stack>) -> Result<State> {
        let rules = Arc::clone(&self.rules);
        let mut waiting: Vec<_> = stacks.into_iter().map(|stack| (stack, 0)).collect();
        let (mut seen, mut settled) = (FxHashSet::default(), Vec::new());
        while let Some((stack, growth)) = waiting.pop() {
            self.steps += 1;
            self.require_room()?;
            match self.top(stack) {
                _ if !seen.insert(stack) => {}
                Symbol::Rule(_) if growth > rules.starts.len() => return Err(self.left_recursion(stack)),
                Symbol::Rule(rule) => {
                    let (below, rest) = (self.frames[stack as usize].below, self.popped(stack));
                    for &start in &rules.starts[rule] {
                        let inner = self.push(start, rest);
                        let growth = growth + usize::from(rest != below);
                        waiting.push((inner, growth.saturating_sub(usize::from(inner == rest))));
                    }
                }
                _ => settled.push(stack),
            }
        }
        Ok(self.intern(settled))
    }

    fn intern(&mut self, mut stacks: Vec<Stack>) -> State {
        stacks.sort_unstable();
        *self.known.entry(stacks.into()).or_insert_with_key(|stacks| {
            self.state_sizes += stacks.len();
            self.states.push(Arc::clone(stacks));
            self.states.len() as State - 1
        })
    }

    fn top(&self, stack: Stack) -> Symbol {
        self.rules.symbols.get(self.frames[stack as usize].next as usize).copied().unwrap_or(Symbol::End)
    }

    fn popped(&mut self, stack: Stack) -> Stack {
        let Frame { next, below } = self.frames[stack as usize];
        self.push(next as usize + 1, below)
    }

    /// An alternative that has ended takes no frame, so a repetition does not deepen the stack.
    fn push(&mut self, next: usize, below: Stack) -> Stack {
        if let Symbol::End = self.rules.symbols[next] {
            return below;
        }
        *self.stacks.entry(Frame { next: next as u32, below }).or_insert_with_key(|frame| {
            self.frames.push(*frame);
            self.frames.len() as Stack - 1
        })
    }

    /// Keeps only the present state.
    fn forget(&mut self) {
        let old = std::mem::replace(self, Self::empty(Arc::clone(&self.rules), self.byte_classes));
        let stacks = &old.states[old.state as usize];
        let mut is_needed = vec![false; old.frames.len()];
        stacks.iter().for_each(|&stack| is_needed[stack as usize] = true);
        // A frame is always newer than the one below it.
        for (index, frame) in old.frames.iter().enumerate().rev() {
            is_needed[frame.below as usize] |= is_needed[index];
        }
        let mut moved = vec![EMPTY; old.frames.len()];
        for (index, frame) in old.frames.iter().enumerate().skip(1).filter(|(index, _)| is_needed[*index]) {
            moved[index] = self.push(frame.next as usize, moved[frame.below as usize]);
        }
        self.state = self.intern(stacks.iter().map(|&stack| moved[stack as usize]).collect());
    }

    fn require_room(&self) -> Result<()> {
        if self.steps <= MAX_STEPS && self.frames.len() + self.state_sizes / 8 <= MAX_FRAMES {
            return Ok(());
        }
        Err(failure("it can read one text in too many ways; make its alternatives start differently"))
    }

    /// Names the nearest rule that `stack` is inside of.
    fn left_recursion(&self, stack: Stack) -> Error {
        let Rules { starts, names, .. } = &*self.rules;
        let place = self.frames[stack as usize].next as usize;
        // A rule's groups are laid out just before it.
        let later = names.iter().filter_map(|(rule, name)| {
            let last = *starts[*rule].last()?;
            let end =
                last + self.rules.symbols[last..].iter().position(|symbol| matches!(symbol, Symbol::End))?;
            (end >= place).then_some((end, name))
        });
        let name = later.min().map_or("root", |(_, name)| name);
        failure(format!("the rule {} can begin with itself; write that with * or +", quoted(name)))
    }
}

/// One walk over the vocabulary's trie.
struct Walk<'a> {
    automaton: &'a mut Automaton,
    path: Vec<State>,
    error: Option<Error>,
}

impl Recognizer for Walk<'_> {
    fn pop_bytes(&mut self, count: usize) {
        self.path.truncate(self.path.len() - count);
    }

    fn collapse(&mut self) {
        self.path.drain(..self.path.len() - 1);
    }

    fn trie_finished(&mut self) {
        self.path.truncate(1);
    }

    fn try_push_byte(&mut self, byte: u8) -> bool {
        let Some(&state) = self.path.last().filter(|_| self.error.is_none()) else { return false };
        let next = self.automaton.after_byte(state, byte).map_err(|error| self.error = Some(error));
        next.ok().flatten().map(|next| self.path.push(next)).is_some()
    }
}
