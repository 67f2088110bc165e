//! Reads SPIR-V modules, and miscompiles them.

use std::collections::HashMap;

const HEADER_WORDS: usize = 5;
/// Where the header has the first id that is unused.
const BOUND: usize = 3;

const EXT_INST: u32 = 12;
const CAPABILITY: u32 = 17;
const TYPE_FLOAT: u32 = 22;
const TYPE_VECTOR: u32 = 23;
const TYPE_POINTER: u32 = 32;
const CONSTANT: u32 = 43;
const STORE: u32 = 62;
const ACCESS_CHAIN: u32 = 65;
const F_MUL: u32 = 133;
const VECTOR_TIMES_SCALAR: u32 = 142;
const STORAGE_BUFFER: u32 = 12;

/// An opcode, or a function of `GLSL.std.450`.
#[derive(Clone, Copy)]
pub(crate) enum Instruction {
    Core(u32),
    Extended(u32),
}

impl Instruction {
    /// As the specifications name it, such as `OpFDiv` or `Sin`.
    pub(crate) fn named(name: &str) -> Self {
        let is_core =
            |number: &u32| ::spirv::Op::from_u32(*number).is_some_and(|op| format!("Op{op:?}") == name);
        let is_extended = |number: &u32| {
            ::spirv::GlslStd450Op::from_u32(*number).is_some_and(|op| format!("{op:?}") == name)
        };
        let found =
            (0..1 << 13).find(is_core).map(Self::Core).or((0..1 << 7).find(is_extended).map(Self::Extended));
        found.unwrap_or_else(|| panic!("SPIR-V has no instruction {name}"))
    }
}

/// Each one's opcode and operands.
fn instructions(module: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = &module[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let instruction;
        (instruction, rest) = rest.split_at((rest.first()? >> 16) as usize);
        Some((instruction[0] & 0xffff, &instruction[1..]))
    })
}

fn emit(module: &mut Vec<u32>, opcode: u32, operands: &[u32]) {
    module.push((1 + operands.len() as u32) << 16 | opcode);
    module.extend(operands);
}

/// `feature` is `coopmat`, `f16`, `subgroup` or `all`.
pub(crate) fn uses(module: &[u32], feature: &str) -> bool {
    let capability = match feature {
        "all" => return true,
        "coopmat" => 6022,
        "f16" => 9,
        "subgroup" => 61,
        _ => return false,
    };
    instructions(module).any(|instruction| instruction == (CAPABILITY, &[capability]))
}

/// With one instruction in place of another, which must take the same operands.
pub(crate) fn substituted(module: &[u32], right: Instruction, wrong: Instruction) -> Vec<u32> {
    let mut changed = module[..HEADER_WORDS].to_vec();
    for (mut opcode, operands) in instructions(module) {
        let mut operands = operands.to_vec();
        match (right, wrong) {
            (Instruction::Core(right), Instruction::Core(wrong)) if opcode == right => opcode = wrong,
            (Instruction::Extended(right), Instruction::Extended(wrong))
                if opcode == EXT_INST && operands[3] == right =>
            {
                operands[3] = wrong;
            }
            _ => {}
        }
        emit(&mut changed, opcode, &operands);
    }
    changed
}

/// With every f32 that it stores in a buffer multiplied by `factor`. The same module if it stores none.
pub(crate) fn skewed(module: &[u32], factor: f32) -> Vec<u32> {
    let mut changed = module[..HEADER_WORDS].to_vec();
    let constant = module[BOUND];
    let mut next_id = constant + 1;
    // For each float type, each pointer type to one, and each such pointer: the float type and what multiplies it.
    let [mut floats, mut pointer_types, mut pointers] = [(); 3].map(|()| HashMap::<u32, (u32, u32)>::new());
    for (opcode, operands) in instructions(module) {
        let mut operands = operands.to_vec();
        match (opcode, &operands[..]) {
            (TYPE_FLOAT, &[id, 32]) => {
                floats.insert(id, (id, F_MUL));
                emit(&mut changed, opcode, &operands);
                emit(&mut changed, CONSTANT, &[id, constant, factor.to_bits()]);
                continue;
            }
            (TYPE_VECTOR, &[id, element, _]) if floats.contains_key(&element) => {
                floats.insert(id, (id, VECTOR_TIMES_SCALAR));
            }
            (TYPE_POINTER, &[id, STORAGE_BUFFER, to]) => {
                pointer_types.extend(floats.get(&to).map(|float| (id, *float)))
            }
            (ACCESS_CHAIN, &[kind, id, ..]) => {
                pointers.extend(pointer_types.get(&kind).map(|float| (id, *float)))
            }
            (STORE, &[pointer, value, ..]) if pointers.contains_key(&pointer) => {
                let (float, multiply) = pointers[&pointer];
                emit(&mut changed, multiply, &[float, next_id, value, constant]);
                operands[1] = next_id;
                next_id += 1;
            }
            _ => {}
        }
        emit(&mut changed, opcode, &operands);
    }
    changed[BOUND] = next_id;
    if next_id > constant + 1 { changed } else { module.to_vec() }
}
