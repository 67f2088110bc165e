//! Reads and edits a Go template's syntax tree.

use gotmpl::parse::{ActionNode, BranchNode, CommandNode, Expr, ListNode, Node, PipeNode, Pos};

use super::values::TYPES;
use crate::chat::marks::Marks;

/// The functions that [`instrument`] adds calls to. No template can spell these names.
pub(super) const SHOW: &str = "keel.show";
pub(super) const WEIGH: &str = "keel.weigh";
pub(super) const STEP: &str = "keel.step";
/// The functions that make a longer text out of their arguments.
const PRINTERS: [&str; 7] = ["print", "printf", "println", "html", "js", "urlquery", "json"];
/// The functions that look at their arguments, and write none.
const SEEKERS: [&str; 7] = ["eq", "ne", "lt", "le", "gt", "ge", "index"];
pub(super) const NOWHERE: Pos = Pos { offset: 0, line: 1 };

fn branch(node: &Node) -> Option<&BranchNode> {
    match node {
        Node::If(branch) | Node::Range(branch) | Node::With(branch) => Some(branch),
        _ => None,
    }
}

fn bodies(node: &Node) -> Vec<&ListNode> {
    match node {
        Node::List(list) => vec![list],
        _ => branch(node).into_iter().flat_map(|it| [&it.body].into_iter().chain(&it.else_body)).collect(),
    }
}

/// How many blocks lie inside one another.
pub(super) fn depth(list: &ListNode) -> usize {
    list.nodes.iter().flat_map(bodies).map(|body| 1 + depth(body)).max().unwrap_or(0)
}

/// Every node, in source order.
fn nodes(list: &ListNode) -> Vec<&Node> {
    let below = |node| [node].into_iter().chain(bodies(node).into_iter().flat_map(nodes));
    list.nodes.iter().flat_map(below).collect()
}

fn pipe(node: &Node) -> Option<&PipeNode> {
    match node {
        Node::Action(action) => Some(&action.pipe),
        Node::Template(call) => call.pipe.as_ref(),
        _ => branch(node).map(|branch| &branch.pipe),
    }
}

fn terms(pipe: &PipeNode) -> Vec<&Expr> {
    fn within(term: &Expr) -> Vec<&Expr> {
        let inner = match term {
            Expr::Pipe(_, pipe) => terms(pipe),
            Expr::Chain(_, base, _) => within(base),
            _ => Vec::new(),
        };
        [term].into_iter().chain(inner).collect()
    }
    pipe.commands.iter().flat_map(|command| &command.args).flat_map(within).collect()
}

/// Whether the node itself, not counting what it encloses, reads a field of this name.
fn reads(node: &Node, name: &str) -> bool {
    pipe(node).into_iter().flat_map(terms).any(|term| match term {
        Expr::Field(_, fields) | Expr::Variable(_, _, fields) | Expr::Chain(_, _, fields) => {
            fields.iter().any(|field| field.eq_ignore_ascii_case(name))
        }
        _ => false,
    })
}

pub(super) fn mentions(list: &ListNode, name: &str) -> bool {
    nodes(list).into_iter().any(|node| reads(node, name))
}

pub(super) fn functions(list: &ListNode) -> impl Iterator<Item = (&str, usize)> {
    nodes(list).into_iter().filter_map(pipe).flat_map(terms).filter_map(|term| match term {
        Expr::Identifier(at, name) => Some((name.as_str(), at.line)),
        _ => None,
    })
}

fn text(node: &Node) -> Option<&str> {
    match node {
        Node::Text(text) => Some(text.text.trim()).filter(|text| !text.is_empty()),
        _ => None,
    }
}

/// The texts on each side of where a message's thinking is printed.
pub(super) fn thinking_tags(list: &ListNode) -> Option<[String; 2]> {
    let loops =
        nodes(list).into_iter().filter(|node| matches!(node, Node::Range(_)) && reads(node, "Messages"));
    let inside = loops.flat_map(|node| [node].into_iter().chain(bodies(node).into_iter().flat_map(nodes)));
    inside.flat_map(bodies).find_map(|block| {
        block.nodes.iter().find(|node| matches!(node, Node::Action(_)) && reads(node, "Thinking"))?;
        Some([text(block.nodes.first()?)?.into(), text(block.nodes.last()?)?.into()])
    })
}

/// The text that comes before a message's calls, up to the first brace.
pub(super) fn call_marker(list: &ListNode) -> Option<String> {
    let found =
        nodes(list).into_iter().find(|node| matches!(node, Node::If(_)) && reads(node, "ToolCalls"))?;
    let first = nodes(&branch(found)?.body).into_iter().find_map(text)?;
    Some(first.split('{').next()?.trim().to_string()).filter(|marker| !marker.is_empty())
}

fn command(args: Vec<Expr>) -> CommandNode {
    CommandNode { pos: NOWHERE, args }
}

pub(super) fn pipe_of(args: Vec<Expr>) -> PipeNode {
    PipeNode { pos: NOWHERE, decl: Vec::new(), commands: vec![command(args)], is_assign: false }
}

fn action(term: Expr) -> Node {
    Node::Action(ActionNode { pos: NOWHERE, pipe: pipe_of(vec![term]) })
}

fn function(name: &str) -> Expr {
    Expr::Identifier(NOWHERE, name.into())
}

pub(super) fn append_response(list: &mut ListNode) {
    list.nodes.push(action(Expr::Field(NOWHERE, vec!["Response".into()])));
}

/// Deletes all that follows the first action that prints the response. Gives whether there is one.
pub(super) fn cut_after_response(list: &mut ListNode) -> bool {
    let found = list.nodes.iter_mut().position(|node| match node {
        Node::Action(_) => reads(node, "Response"),
        Node::List(inner) => cut_after_response(inner),
        Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
            let in_body = cut_after_response(&mut branch.body);
            branch.else_body.take_if(|_| in_body);
            in_body || branch.else_body.as_mut().is_some_and(cut_after_response)
        }
        _ => false,
    });
    found.inspect(|at| list.nodes.truncate(at + 1)).is_some()
}

/// Sends whatever is printed through [`SHOW`], and starts each block with a [`STEP`] that counts its size.
pub(super) fn instrument(list: &mut ListNode) {
    let count = list.nodes.iter().filter_map(pipe).flat_map(terms).count();
    for node in &mut list.nodes {
        if let Node::Range(branch) = node {
            branch.pipe.commands.iter_mut().filter_map(|command| command.args.first_mut()).for_each(as_list);
        }
        match node {
            Node::Action(ActionNode { pipe, .. }) => {
                instrument_pipe(pipe);
                if pipe.decl.is_empty() {
                    pipe.commands.push(command(vec![function(SHOW)]));
                }
            }
            Node::List(inner) => instrument(inner),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                instrument_pipe(&mut branch.pipe);
                [&mut branch.body].into_iter().chain(&mut branch.else_body).for_each(instrument);
            }
            Node::Template(call) => call.pipe.iter_mut().for_each(instrument_pipe),
            _ => {}
        }
    }
    let size = Expr::Number(NOWHERE, gotmpl::parse::Number::Int((list.nodes.len() + count + 1) as i64));
    list.nodes
        .insert(0, Node::Action(ActionNode { pos: NOWHERE, pipe: pipe_of(vec![function(STEP), size]) }));
}

/// `term` is used as a list, so if it is a property's type, it must be that form of it.
fn as_list(term: &mut Expr) {
    if let Expr::Field(_, fields) | Expr::Variable(_, _, fields) | Expr::Chain(_, _, fields) = term
        && let Some(last) = fields.last_mut().filter(|last| last.as_str() == "Type")
    {
        *last = TYPES.into();
    }
}

fn instrument_pipe(pipe: &mut PipeNode) {
    fn within(term: &mut Expr) {
        match term {
            Expr::Pipe(_, pipe) => instrument_pipe(pipe),
            Expr::Chain(_, base, _) => within(base),
            _ => {}
        }
    }
    for (index, mut next) in std::mem::take(&mut pipe.commands).into_iter().enumerate() {
        next.args.iter_mut().for_each(within);
        if let [Expr::Identifier(_, name), operand, ..] = &mut next.args[..]
            && ["len", "index"].contains(&name.as_str())
        {
            as_list(operand);
        }
        let printer = match next.args.first() {
            Some(Expr::Identifier(_, name)) => PRINTERS.into_iter().find(|printer| name == printer),
            _ => None,
        };
        if printer.is_some_and(|printer| printer != "json") {
            for term in &mut next.args[1..] {
                *term = Expr::Pipe(NOWHERE, pipe_of(vec![function(SHOW), term.clone()]));
            }
            pipe.commands.extend((index > 0).then(|| command(vec![function(SHOW)])));
        }
        let copies = printer.is_some()
            || matches!(next.args.first(), Some(Expr::Identifier(_, name)) if name == "slice");
        pipe.commands.push(next);
        // Counts what was made, so that a text cannot be doubled without end.
        pipe.commands.extend(copies.then(|| command(vec![function(WEIGH)])));
    }
}

/// Marks the control tokens in the text that the template may write.
pub(super) fn mark(list: &mut ListNode, marks: &Marks<'_>) {
    for node in &mut list.nodes {
        match node {
            Node::Text(text) => text.text = marks.on(&text.text).into(),
            Node::Action(action) => mark_pipe(&mut action.pipe, marks),
            Node::List(inner) => mark(inner, marks),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                mark_pipe(&mut branch.pipe, marks);
                [&mut branch.body]
                    .into_iter()
                    .chain(&mut branch.else_body)
                    .for_each(|body| mark(body, marks));
            }
            Node::Template(call) => call.pipe.iter_mut().for_each(|pipe| mark_pipe(pipe, marks)),
            _ => {}
        }
    }
}

fn mark_pipe(pipe: &mut PipeNode, marks: &Marks<'_>) {
    for command in &mut pipe.commands {
        let seeks = matches!(command.args.first(), Some(Expr::Identifier(_, name)) if SEEKERS.contains(&name.as_str()));
        for term in &mut command.args {
            match term {
                Expr::String(_, text) if !seeks => *text = marks.on(text).into(),
                Expr::Pipe(_, pipe) => mark_pipe(pipe, marks),
                _ => {}
            }
        }
    }
}
