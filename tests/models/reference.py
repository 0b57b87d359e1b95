"""Li et al.'s equations in plain NumPy, for one example at a time and without padding."""

import numpy as np
from scipy.special import expit, log_softmax, softmax
from scipy.stats import entropy

from mtl_jax.methods import method_of


def dense(params, inputs):
    return inputs @ params["kernel"] + params["bias"]


def bilstm(params, inputs):
    sides = []
    for name, step in (("forward", 1), ("reverse", -1)):
        state = cell = np.zeros(len(params[f"{name}_recurrent"]))
        states = []
        for vector in inputs[::step]:
            logits = vector @ params[f"{name}_input"] + state @ params[f"{name}_recurrent"]
            i, f, g, o = np.split(logits + params[f"{name}_bias"], 4)
            cell = expit(f) * cell + expit(i) * np.tanh(g)
            state = expit(o) * np.tanh(cell)
            states.append(state)
        sides.append(states[::step])
    return np.concatenate(sides, axis=1)


def pool(states):
    return np.concatenate([states.mean(0), states.max(0)])


def tower(params, embedded, shared):
    """p and p̂, each a list over sentences."""
    private = [bilstm(params["private"], sentence) for sentence in embedded]
    if "merge" in params:
        composed = []
        for own, other in zip(private, private[::-1], strict=True):
            aligned = softmax(own @ other.T, axis=1) @ other
            merged = dense(params["merge"], np.hstack([own, aligned, own - aligned, own * aligned]))
            composed.append(bilstm(params["compose"], np.maximum(merged, 0)))
        private = composed
    return private, [bilstm(params["task"], np.hstack([p, *s])) for p, s in zip(private, shared, strict=True)]


def parser_loss(params, states, heads, relations):
    def view(name, inputs):
        hidden = dense(params[name], inputs)
        return np.hstack([np.where(hidden > 0, hidden, 0.1 * hidden), np.ones((len(hidden), 1))])

    candidates = np.vstack([params["root"][0], states])
    arcs = view("arc_dependent", states) @ params["arc_form"] @ view("arc_head", candidates).T
    dependents, governors = view("relation_dependent", states), view("relation_head", candidates)
    total = 0
    for word, (head, relation) in enumerate(zip(heads, relations, strict=True)):
        arcs[word, word + 1] = -np.inf
        logits = [
            dependents[word] @ form @ governors[head] for form in params["relation_form"].swapaxes(0, 1)
        ]
        total -= log_softmax(arcs[word])[head] + log_softmax(logits)[relation]
    return total


def example_terms(harness, params, name, number):
    """The terms of one training example of a task. Word-level losses are sums over the words."""
    layout, letters = harness.layout, method_of(harness.config).letters
    task, own, rows = layout.tasks[name], params["tasks"][name], harness.setup.training_rows[name]
    spans = [slice(at, at + n) for at, n in zip(rows.offsets[number], rows.lengths[number], strict=True)]
    embedded = [params["embedding"][rows.tokens[span]] for span in spans]
    if task.word_level:
        marks, shapes = rows.marks[spans[0]], params["shapes"]
        fields = {"shape": marks >> 2 & 255, "prefix": marks >> 10 & 511, "suffix": marks >> 19}
        looked_up = np.hstack([shapes[name][index] * (index > 0)[:, None] for name, index in fields.items()])
        case = np.pad(params["marks"]["kernel"], ((1, 0), (0, 0)))[marks & 3]
        embedded[0] = embedded[0] + case + looked_up @ shapes["Dense_0"]["kernel"]
    label = rows.targets["labels"][spans[0] if task.word_level else number]
    shared = [[] for _ in embedded]
    for level in range(1, (task.level or harness.model.shared_layers) + 1):
        for sentence, layers in zip(embedded, shared, strict=True):
            layers.append(bilstm(params[f"shared_{level}"], np.hstack([sentence, *layers])))

    def tagging_loss(states):
        logits = dense(own["head"], states)
        return -log_softmax(logits, axis=1)[np.arange(len(label)), label].sum()

    if task.kind == "parsing":
        return {"task": parser_loss(own["head"], shared[0][-1], rows.targets["heads"][spans[0]], label)}
    if task.auxiliary:
        return {"task": tagging_loss(shared[0][-1])}

    def tower_of(other):
        return tower(params["tasks"][other]["tower"], embedded, shared)

    private, words = tower_of(name)
    terms, borrowed = {}, [0] * len(words)
    if "B" in letters:
        terms["gate"] = np.ones(len(layout.main))
        for n, other in enumerate(layout.main):
            if other != name:
                _, theirs = tower_of(other)
                gates = [expit(dense(params["tasks"][other]["word_gate"], states)) for states in theirs]
                terms["gate"][n] = np.vstack(gates).mean()
                for s, states in enumerate(theirs):
                    words[s] = words[s] + gates[s] * states
                    borrowed[s] += expit(dense(params["tasks"][other]["pooled_gate"], pool(states))) * pool(
                        states
                    )
    if "D" in letters:
        terms |= orthogonality(shared, private, harness.config.orthogonality.form)
    if "E" in letters:
        discriminator = params.get(
            "regularisers/adversarial", harness.random_state.regularisers["adversarial"]
        )
        place = layout.main.index(name)
        pooled = [pool(layers[-1]) for layers in shared]
        terms["statistic/powers"] = np.mean(
            [[vector**power for power in range(3)] for vector in pooled], axis=0
        )
        scores = [log_softmax(dense(discriminator, vector)) for vector in pooled]
        if harness.config.adversarial.form == "reversal":
            terms["adversarial"] = -np.mean([score[place] for score in scores])
        else:
            terms["adversarial"] = np.mean([entropy(np.ones(len(score)), np.exp(score)) for score in scores])
            offsets = [vector - discriminator["means"][place] for vector in pooled]
            terms["statistic/shift"] = np.mean(offsets, axis=0)
            terms["statistic/scatter"] = np.mean([np.outer(offset, offset) for offset in offsets], axis=0)
        terms["discriminator_accuracy"] = np.mean([layout.main[score.argmax()] == name for score in scores])
    if task.word_level:
        return terms | {"task": tagging_loss(words[0])}

    vector, *second = (pool(states) + extra for states, extra in zip(words, borrowed, strict=True))
    if second:
        compared = np.concatenate([vector, second[0], np.abs(vector - second[0]), vector * second[0]])
        vector = np.tanh(dense(own["pair"], compared))
    if "C" in letters:
        if "B" in letters and "label_offset" in own:
            vector = vector / len(layout.main)
        return terms | joint_head(layout, params, task, vector, label)
    outputs = dense(own["head"], vector)
    if task.kind == "regression":
        return terms | {"task": (outputs[0] - label) ** 2, "prediction": outputs[0]}
    return terms | {"task": -log_softmax(outputs)[label], "prediction": softmax(outputs)}


def orthogonality(shared, private, form):
    raw, bounded = [], []
    for layers, p in zip(shared, private, strict=True):
        raw.append(sum(np.linalg.norm(s.T @ p) ** 2 for s in layers))
        unit = [states / np.linalg.norm(states, axis=1, keepdims=True) for states in (p, *layers)]
        bounded.append(sum(np.linalg.norm(s.T @ unit[0]) ** 2 for s in unit[1:]) / len(p) ** 2)
    loss = np.mean(raw if form == "raw" else bounded)
    return {"orthogonality": loss, "overlap": np.mean(bounded) / len(shared[0])}


def joint_head(layout, params, task, vector, label):
    owners = [
        name
        for name in layout.main
        if not layout.tasks[name].word_level
        for _ in layout.tasks[name].labels or range(6)
    ]
    logits, mine = dense(params["label_embedding"], vector), np.array(owners) == task.name
    if (offset := params["tasks"][task.name].get("label_offset")) is not None:
        logits = logits + offset + mine * np.log(99 * (~mine).sum() / mine.sum())
    own = log_softmax(logits)[mine]
    if task.kind == "classification":
        return {"task": -own[label], "prediction": softmax(own)}
    anchors = (np.linspace(task.low, task.high, 6) - task.mean) / task.std
    return {"task": -np.interp(label, anchors, own), "prediction": softmax(own) @ anchors}
