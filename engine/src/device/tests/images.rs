//! Where an image encoder goes, and what its faults cost.

use std::sync::{Arc, Mutex};

use keel_core::FaultKind;

use super::rig::{Moment, Rig, Strike};
use crate::device::room::MemoryLimit;
use crate::testing::fixture;
use crate::{Image, Input, LoadOptions, MemoryPlan, Message, Model, Request};

const MODEL: &str = "vision/qwen3vl/folder";

fn options() -> LoadOptions {
    LoadOptions { min_context: Some(256), max_image_tokens: Some(100), ..LoadOptions::default() }
}

fn answer(model: &Model, mut request: Request) -> String {
    (request.max_tokens, request.ignore_end, request.sampling.temperature) = (Some(12), true, 0.0);
    model.generate(request).unwrap().into_text().unwrap()
}

fn about(model: &Model, picture: &str, question: &str) -> String {
    let image = Image::open(fixture("vision/pictures").join(picture)).unwrap();
    answer(model, Request::chat([Message::user(question).with_image(image)]))
}

fn recorded(rig: &Rig) -> Arc<Mutex<Vec<Moment>>> {
    let moments = Arc::<Mutex<Vec<Moment>>>::default();
    let list = Arc::clone(&moments);
    rig.script(move |moment| {
        let is_of_images = matches!(moment, Moment::LoadEncoder { .. } | Moment::Encode);
        list.lock().unwrap().extend(is_of_images.then(|| moment.clone()));
        None
    });
    moments
}

#[test]
fn text_pays_nothing_and_an_image_is_encoded_once() {
    let rig = Rig::new();
    let moments = recorded(&rig);
    let model = rig.load_with(MODEL, &options(), "gpu").unwrap();
    answer(&model, Request::chat([Message::user("Hello")]));
    assert_eq!((moments.lock().unwrap().len(), model.device().image_encoder), (0, None));
    for (picture, question) in [("64x64-a.png", "What?"), ("64x64-a.png", "Why?"), ("64x64-b.png", "What?")] {
        about(&model, picture, question);
    }
    assert_eq!(
        *moments.lock().unwrap(),
        [Moment::LoadEncoder { is_gpu: true }, Moment::Encode, Moment::Encode]
    );
    let status = model.device();
    let used = status.placement[0].memory.total() + status.image_encoder.unwrap().memory.total();
    assert_eq!(MemoryPlan::of(fixture(MODEL), &options()).unwrap().total(), used);
}

#[test]
fn the_encoder_takes_only_the_room_that_the_text_leaves() {
    let mut rig = Rig::new();
    let roomy = rig.load_with(MODEL, &options(), "gpu").unwrap();
    let expected = about(&roomy, "64x64-a.png", "What?");
    let status = roomy.device();
    let [text, encoder] =
        [&status.placement[0], &status.image_encoder.unwrap()].map(|part| part.memory.total());

    rig.limit = Some(MemoryLimit::Model(text + encoder / 4));
    let model = rig.load_with(MODEL, &options(), "auto").unwrap();
    assert_eq!(about(&model, "64x64-a.png", "What?"), expected);
    let status = model.device();
    assert!(status.placement.len() == 1 && !status.image_encoder.unwrap().is_gpu);
    assert!(status.fallbacks[0].contains("image encoder"), "{:?}", status.fallbacks);

    rig.limit = Some(MemoryLimit::Model(text + encoder));
    let model = rig.load_with(MODEL, &options(), "auto").unwrap();
    about(&model, "64x64-a.png", "What?");
    assert!(model.device().image_encoder.unwrap().is_gpu);
    answer(&model, Request::new(Input::Tokens(vec![9; 1000])));
    assert_eq!((model.device().image_encoder, model.device().faults), (None, 0));
}

#[test]
fn a_fault_at_any_moment_of_an_answer_about_an_image_costs_no_token() {
    let expected = about(&Rig::new().load_with(MODEL, &options(), "cpu").unwrap(), "64x64-a.png", "What?");
    let moments: [fn(&Moment) -> bool; 4] = [
        |moment| matches!(moment, Moment::Probe(_)),
        |moment| matches!(moment, Moment::LoadEncoder { .. }),
        |moment| *moment == Moment::Encode,
        |moment| matches!(moment, Moment::Step(_)),
    ];
    for (is_meant, mut passed) in moments.into_iter().zip([0, 0, 0, 4]) {
        let rig = Rig::new();
        let model = rig.load_with(MODEL, &options(), "gpu").unwrap();
        rig.script(move |moment| {
            passed -= i32::from(is_meant(moment));
            (is_meant(moment) && passed == -1).then_some(Strike::Fault(FaultKind::Driver))
        });
        assert_eq!(about(&model, "64x64-a.png", "What?"), expected);
        let status = model.device();
        assert_eq!((status.faults, status.image_encoder.unwrap().is_gpu), (1, true));
    }
}
