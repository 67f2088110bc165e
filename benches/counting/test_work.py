"""Counts small listings whose answers are known."""

import unittest

from .geometry import Turn, Underived, strides
from .listings import READERS
from .loops import loops_of
from .work import Range, Work, count

FMA = "v_fmac_f32_e32 v0, v1, v2\n"
# Four multiply-adds and a load, with a branch that may skip two other instructions and another load.
BRANCHING = {
    "radeon": f"""BB1:
buffer_load_b128 v[0:3], v4, s[0:3], 0 offen
s_cbranch_execz BB2
v_and_b32_e32 v1, 63, v0
    (then repeated 1 times)
buffer_load_ushort v1, v4, s[0:3], 0 offen
BB2:
{FMA * 2}v_pk_fma_f16 v0, v1, v2, v0
v_mov_b32_e32 v4, 0
ds_load_b64 v[0:1], v2
s_cbranch_scc1 BB1
s_endpgm""",
    "nouveau": """block 1 L1 [1] -> {
    r0..4 = ld.global.a64.constant.b128 [r4..6], p0 // delay=1
    ur0 = iadd3 ur0 ur3 rZ
@!p0 bra pT L3
} -> [2, 3]
block 3 L3 [1, 2] -> {
    r1 = ffma.ftz r2 r1 r5
    r1 = ffma.ftz r2 r1 r5
    r1 = fmul.ftz r2 r1
    r1 = fmul.ftz r2 r1
} -> [1, 4]
block 2 L2 [1] -> {
    r1 p1 = iadd3 r1 r2 rZ
    r1 = mov rZ
    r1 = ld.global.a64.constant.u16 [r4..6], p0
} -> [3]
block 4 L4 [3] -> {
    exit
} -> []""",
    "intel": """L1:
        send.hdc1 (32) r1 r7 null // wr:2+0, rd:8; untyped_read:xyzw simd32 (32) bti(6)
(f0.0)  if (32) jip:L2 uip:L2
        add (32) r1 r2 r3
        and (32) r1 r2 r3
        send.hdc0 (32) r1 r7 null // wr:2+0, rd:2; byte_scattered_read:d16 simd32 (32) bti(3)
L2:
        endif (32) L3
        send.hdc1 (32) r1 r7 null // wr:2+0, rd:2; untyped_read:x simd32 (32) bti(254)
        mad (32) r1:f r1:f r2:f r3:f
        mad (32) r1:f r1:f r2:f r3:f
        mad (32) r1:f r1:f r2:f r3:f
        mad (16) r1:f r1:f r2:f r3:f
        mad (16|M16) r1:f r1:f r2:f r3:f
(f0.0)  while (32) L1""",
    "freedreno": """l1:
isam.v.base0 (u32)(xyzw)r4.z, r3.y, s#0, t#5
add.u r48.w, r48.w, -1
predt
(rpt1)and.b r5.x, (r)r5.x, c12.y
ldib.b.untyped.1d.u16.1.imm.base0 hr1.x, r0.w, 3
prede
(sy)(rpt3)mad.f32 r2.x, r2.x, r8.w, r2.w
br !p0.y, #l1
end""",
}
SCORES = f"BB2:\n{FMA * 16}s_buffer_load_b256 s[0:7], s[8:11], 0\ns_cbranch_scc1 BB2\n"


def counted(driver: str, listing: str, *phases: int) -> Work:
    turn = Turn(tuple(32 * phase for phase in phases), 32 * sum(phases), "floats")
    return count(loops_of(READERS[driver](listing, 32)), [turn], 32)


class Counting(unittest.TestCase):
    def test_a_branch_gives_a_range_in_every_language(self) -> None:
        for driver, listing in BRANCHING.items():
            with self.subTest(driver):
                self.assertEqual(counted(driver, listing, 4)[:2], (Range(1, 1.5), Range(4, 4.5)))

    def test_an_inner_loop_goes_round_until_its_phase_is_done(self) -> None:
        work = counted("radeon", f"BB1:\n{SCORES}{FMA * 64}s_cbranch_scc1 BB1", 64, 64)
        self.assertEqual(work[:2], (Range(1, 1), Range(4 / 128, 4 / 128)))

    def test_a_minor_inner_loop_leaves_the_range_open(self) -> None:
        listing = f"BB1:\n{FMA * 4}BB2:\nv_mov_b32 v0, 0\ns_cbranch_scc1 BB2\ns_cbranch_scc1 BB1"
        self.assertEqual(counted("radeon", listing, 4).vector, Range(1, 1.25, is_open=True))

    def test_a_geometry_that_the_listing_belies_gives_no_figure(self) -> None:
        for claimed in (1, 8):
            self.assertRaises(Underived, counted, "radeon", BRANCHING["radeon"], claimed)

    def test_a_stride_comes_from_the_constants(self) -> None:
        source = "const A = select(1u, 1u << firstLeadingBit(9u), 2u > 1u);\nconst B = min(A, 64u) / 2u;\n"
        source += "for (var i = 0u; i < end; i += B * 3u) {"
        self.assertEqual(strides(source, "end"), [12])
        self.assertRaises(Underived, strides, source.replace("B * 3u", "member.size"), "end")
