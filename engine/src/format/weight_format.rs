//! The formats that weights come in.

macro_rules! formats {
    ($($format:ident: $name:literal, $decoder:literal, $halves_at:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub(crate) enum Format { $($format),+ }

        impl Format {
            pub(crate) const ALL: &[Self] = &[$(Self::$format),+];

            /// Its line of the table below: its name, its decoder, and where its f16 scales are.
            #[inline(always)]
            pub(super) const fn listed(self) -> (&'static str, &'static str, &'static [usize]) {
                match self {
                    $(Self::$format => ($name, $decoder, &$halves_at)),+
                }
            }
        }
    };
}

formats! {
    F32: "F32", "f32", [];
    F16: "F16", "f16", [];
    Bf16: "BF16", "bf16", [];
    Q8_0: "Q8_0", "q8_0", [0];
    Q4_0: "Q4_0", "q4_0", [0];
    Q4_1: "Q4_1", "q4_1", [0, 2];
    Q5_0: "Q5_0", "q5_0", [0];
    Q5_1: "Q5_1", "q5_1", [0, 2];
    Q2K: "Q2_K", "q2_k", [80, 82];
    Q3K: "Q3_K", "q3_k", [108];
    Q4K: "Q4_K", "q4_k", [0, 2];
    Q5K: "Q5_K", "q5_k", [0, 2];
    Q6K: "Q6_K", "q6_k", [208];
    Iq1S: "IQ1_S", "iq1_s", [0];
    Iq1M: "IQ1_M", "iq1_m", [];
    Iq2Xxs: "IQ2_XXS", "iq2_xxs", [0];
    Iq2Xs: "IQ2_XS", "iq2_xs", [0];
    Iq2S: "IQ2_S", "iq2_s", [0];
    Iq3Xxs: "IQ3_XXS", "iq3_xxs", [0];
    Iq3S: "IQ3_S", "iq3_s", [0];
    Iq4Nl: "IQ4_NL", "iq4_nl", [0];
    Iq4Xs: "IQ4_XS", "iq4_xs", [0];
    Mxfp4: "MXFP4", "mxfp4", [];
}
