//! The writer against the reader, on seeded files; and split files.

use std::path::Path;

use super::{Gguf, Keys, Planned, Value, Writer};
use crate::error::ProblemKind;
use crate::format::{Bytes, Checkpoint, Format, Source};
use crate::testing::fixture;

type Filled = (Planned, Vec<u8>);

fn write(path: &Path, keys: &Keys, tensors: &[Filled], piece: usize) {
    let planned: Vec<_> = tensors.iter().map(|(planned, _)| planned.clone()).collect();
    let mut writer = Writer::create(path, true, keys, &planned).unwrap();
    let all: Vec<u8> = tensors.iter().flat_map(|(_, data)| data).copied().collect();
    all.chunks(piece).for_each(|piece| writer.append(piece).unwrap());
    assert_eq!(writer.finish().unwrap(), path.metadata().unwrap().len());
}

fn read(path: &Path) -> Gguf {
    Gguf::parse(&Bytes::map(path).unwrap()).unwrap()
}

fn encoded(keys: &Keys) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, value) in keys {
        bytes.extend(key.bytes());
        value.put(&mut bytes);
    }
    bytes
}

fn random_value(random: &mut fastrand::Rng) -> Value {
    let text = |random: &mut fastrand::Rng| (0..random.usize(..9)).map(|_| random.u8(..)).collect::<Vec<_>>();
    match random.u8(..6) {
        0 => random.u32(..).into(),
        1 => random.f32().into(),
        2 => random.bool().into(),
        3 => text(random).into(),
        4 => Value::array((0..random.usize(..5)).map(|_| random.i32(..))),
        _ => Value::array((0..random.usize(..5)).map(|_| text(random))),
    }
}

fn random_tensor(index: usize, random: &mut fastrand::Rng) -> Filled {
    let format = *random.choice(Format::ALL).unwrap();
    let mut shape: Vec<usize> = (0..random.usize(..4)).map(|_| random.usize(..4)).collect();
    shape.push(format.spec().block_weights * random.usize(1..4));
    let planned = Planned { name: format!("{}{index}", random.char(..)), shape, format };
    let data = (0..planned.bytes()).map(|_| random.u8(..)).collect();
    (planned, data)
}

#[test]
fn whatever_is_written_is_read_back() {
    let scratch = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..100 {
        let keys: Keys =
            (0..random.usize(..9)).map(|key| (format!("k{key}"), random_value(&mut random))).collect();
        let tensors: Vec<_> = (0..random.usize(..6)).map(|index| random_tensor(index, &mut random)).collect();
        let path = scratch.path().join(round.to_string());
        write(&path, &keys, &tensors, random.usize(1..3000));
        let found = read(&path);
        assert_eq!((encoded(&found.keys), found.tensors.len()), (encoded(&keys), tensors.len()));
        for (Planned { name, shape, format }, data) in &tensors {
            let tensor = &found.tensors[name];
            assert_eq!((&tensor.shape, &tensor.format, &*tensor.data), (shape, &Ok(*format), &data[..]));
        }
    }
}

#[test]
fn a_write_that_does_not_finish_changes_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("model.gguf");
    std::fs::write(&path, "old").unwrap();
    let planned = [Planned { name: "a".into(), shape: vec![2], format: Format::F32 }];
    let mut writer = Writer::create(&path, true, &Keys::new(), &planned).unwrap();
    writer.append(&[0; 7]).unwrap();
    assert!(writer.finish().is_err());
    assert!(Writer::create(&path, true, &Keys::new(), &planned).unwrap().append(&[0; 9]).is_err());
    assert!(Writer::create(scratch.path(), true, &Keys::new(), &planned).is_err());
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_split_model_is_read_from_any_part_or_its_folder() {
    let open = |path: &Path| Checkpoint::open(&Source::from(path).0);
    let scratch = tempfile::tempdir().unwrap();
    let whole = open(&fixture("files/rows.gguf")).unwrap();
    let name = |part: usize| format!("rows-0000{part}-of-00003.gguf");
    let part = |part: usize| scratch.path().join(name(part));
    for number in 1..=3 {
        std::fs::write(part(number), std::fs::read(fixture("files").join(name(number))).unwrap()).unwrap();
    }
    for path in [part(1), part(3), scratch.path().into()] {
        assert_eq!(open(&path).unwrap().fingerprint(), whole.fingerprint());
    }

    let refusal = |path: &Path| open(path).err().unwrap();
    std::fs::rename(part(2), scratch.path().join("renamed.gguf")).unwrap();
    assert!(refusal(&part(1)).cause.contains("rows-00002-of-00003.gguf\", part 2 of 3, is missing"));
    assert!(refusal(&scratch.path().join("renamed.gguf")).cause.contains("holds part 2 of 3"));
    std::fs::write(part(2), &std::fs::read(scratch.path().join("renamed.gguf")).unwrap()[..1000]).unwrap();
    assert!(refusal(&part(1)).kind == ProblemKind::Truncated && refusal(&part(1)).cause.contains(&name(2)));
}
