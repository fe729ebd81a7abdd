//! Programs to OpenCL C. Only numbers go into the source. `runtime.h` has the building blocks.

use std::collections::HashSet;
use std::ops::Range;

use super::compiled::{Expression, Variant};
use super::program::{Instruction, Program, code};
use crate::batch::{ByteOrder, Descriptor};

const RUNTIME: &str = concat!("#line 1 \"pktsieve/runtime.h\"\n", include_str!("runtime.h"));

/// Compilers take more than proportional time, so longer programs are interpreted from a buffer, as are
/// those that come after the chain has used up its allowance.
const MOST_TRANSLATED: usize = 600;
const MOST_TRANSLATED_IN_CHAIN: usize = 3000;
/// Only the first instructions of a chain are inlined: one huge function takes NVIDIA's compiler minutes.
const MOST_INLINED_IN_CHAIN: usize = 300;

/// A chain's expressions, as the device runs them.
#[derive(Default)]
pub struct Translation {
    /// For each expression, `pks_expression_INDEX` with what it calls, and `pks_blind_INDEX` for its blind tags.
    functions: Vec<String>,
    /// What `pks_interpret` reads: for each instruction its code, its constant and its two successors.
    pub interpreted: Vec<[u32; 4]>,
}

impl Translation {
    pub(super) fn of(expressions: &[Expression]) -> Self {
        let mut translation = Self::default();
        let mut allowance = MOST_TRANSLATED_IN_CHAIN;
        for (index, expression) in expressions.iter().enumerate() {
            let (mut functions, mut choices) = (String::new(), String::new());
            for (number, Variant { program, links }) in expression.variants.iter().enumerate() {
                let call = if program.0.len() <= allowance.min(MOST_TRANSLATED) {
                    allowance -= program.0.len();
                    let name = format!("pks_program_{index}_{number}");
                    let is_inlined = MOST_TRANSLATED_IN_CHAIN - allowance <= MOST_INLINED_IN_CHAIN;
                    let linkage = if is_inlined { "PKS_INLINE" } else { "PKS_OUT_OF_LINE" };
                    functions += &format!("{linkage} PKS_BPF_FUNCTION({name})\n{{\n{}}}\n", body(program));
                    format!("{name}(PKS_BPF_FRAME)")
                } else {
                    let start = translation.interpreted.len();
                    let encode = |ours: &Instruction| [ours.code.into(), ours.k, ours.next[0] as _, ours.next[1] as _];
                    translation.interpreted.extend(program.0.iter().map(encode));
                    format!("pks_interpret(pks_code + {start}, {}u, PKS_BPF_FRAME)", program.loops())
                };
                let conditions: Vec<String> = links.iter().map(|&(link, order)| condition(link, order)).collect();
                choices += &format!("if ({}) return {call};\n", conditions.join(" || "));
            }
            let otherwise = expression.pieces.is_empty();
            functions +=
                &format!("PKS_EXPRESSION_FUNCTION(pks_expression_{index})\n{{\n{choices}return {otherwise};\n}}\n");
            functions += &format!("PKS_INLINE uint pks_blind_{index}(void) {{ return {}; }}\n", expression.blind_to());
            translation.functions.push(functions);
        }
        translation
    }

    /// The expressions with these indexes, and `pks_expression`, which picks among them.
    pub fn source(&self, used: Range<usize>) -> String {
        let runtime = if used.is_empty() { "" } else { RUNTIME };
        let cases: String = used
            .clone()
            .map(|index| format!("case {index}: return pks_expression_{index}(pks_code, pks_pkt);\n"))
            .collect();
        format!(
            "{runtime}#line 1 \"pktsieve/expressions\"\n{}\
             PKS_INLINE bool pks_expression(uint pks_index, global const uint4 *pks_code, const packet *pks_pkt)\n\
             {{\nswitch (pks_index) {{\n{cases}default: return false;\n}}\n}}\n",
            self.functions[used].concat()
        )
    }
}

fn condition(link_type: u16, order: Option<ByteOrder>) -> String {
    let order = order.map(|order| {
        let sign = if order == ByteOrder::Big { "" } else { "!" };
        format!(" && {sign}(pks_pkt->pks_flags & {})", Descriptor::BIG_ENDIAN_CAPTURE)
    });
    format!("(pks_pkt->link_type == {link_type}{})", order.unwrap_or_default())
}

fn body(program: &Program) -> String {
    let jumps = program.0.iter().filter(|ours| ours.code & code::CLASS == code::JUMP);
    let targets: HashSet<usize> = jumps.flat_map(|jump| jump.next).collect();
    let mut text = format!("PKS_BPF_REGISTERS({}u);\n", program.loops());
    for (at, instruction) in program.0.iter().enumerate() {
        if targets.contains(&at) {
            text += &format!("pks_{at}: ");
        }
        text += &statement(instruction, at);
        text += "\n";
    }
    text
}

fn statement(instruction: &Instruction, at: usize) -> String {
    let Instruction { code, k, next: [if_false, if_true] } = *instruction;
    let operand = if code & code::WITH_X == 0 { format!("{k}u") } else { "pks_x".to_owned() };
    let operation = instruction.operation();
    match code & code::CLASS {
        code::LOAD => load(instruction, "pks_a"),
        code::LOAD_X => load(instruction, "pks_x"),
        code::STORE => format!("pks_memory[{k}] = pks_a;"),
        code::STORE_X => format!("pks_memory[{k}] = pks_x;"),
        code::ARITHMETIC => format!("if (!pks_calculate({operation}, &pks_a, {operand})) return false;"),
        _ if code == code::JUMP && if_true <= at => format!("if (!pks_rounds--) return false; goto pks_{if_true};"),
        _ if code == code::JUMP => format!("goto pks_{if_true};"),
        code::JUMP => {
            let sign = ["==", ">", ">=", "&"][operation.saturating_sub(1)];
            format!("if (pks_a {sign} {operand}) goto pks_{if_true}; else goto pks_{if_false};")
        }
        code::RETURN => format!("return {};", k != 0),
        _ if code == code::A_TO_X => "pks_x = pks_a;".to_owned(),
        _ => "pks_a = pks_x;".to_owned(),
    }
}

fn load(instruction: &Instruction, register: &str) -> String {
    let (k, size) = (instruction.k, instruction.size());
    let from_packet = |offset: &str, then: &str| {
        let read = ["*", "load_be16", "load_be32"][size as usize / 2];
        format!("if ({offset} + {size} > pks_cap_len) return false; {register} = {read}(pks_data + ({offset})){then};")
    };
    match instruction.code & code::MODE {
        code::CONSTANT => format!("{register} = {k}u;"),
        code::ABSOLUTE => from_packet(&format!("{k}ul"), ""),
        code::INDEXED => from_packet(&format!("pks_x + {k}ul"), ""),
        code::MEMORY => format!("{register} = pks_memory[{k}];"),
        code::LENGTH => format!("{register} = pks_wire_len;"),
        _ => from_packet(&format!("{k}ul"), " % 16 * 4"),
    }
}
