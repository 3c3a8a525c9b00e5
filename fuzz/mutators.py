"""Changes that keep a file's syntax, so that inputs get past its first check.

A mutator takes the bytes, a `random.Random`, and `scramble`, which changes bytes blindly.
"""

import copy
import json
from functools import wraps

import numpy as np
from google.protobuf.message import Message

from modelport import Limits, ModelportError
from modelport.formats.saft.container import Container, read_container, serialize_container
from modelport.formats.tensorflow import messages
from modelport.formats.tensorflow.table import read_table, write_table

NUMBERS = (0, 1, -1, 2, 3, -2, 7, 255, 2**16, 2**31 - 1, -(2**31), 2**40, 2**63 - 1)
TEXTS = ("", "x", "^", ":", "x:9", "a:b:1", "../x", "é\0", "-1", "NaN")
JSON_VALUES = (*NUMBERS, *TEXTS, None, True, 0.5, 1e308, 10**30, float("nan"), "\ud800", [], {}, [[]], [None], [{}])


def blindly(data, random, scramble):
    return scramble(data)


def _structured(mutate):
    """Falls back on blind changes for a broken input, and now and then for a sound one."""

    @wraps(mutate)
    def mutator(data, random, scramble):
        try:
            return scramble(data) if random.random() < 0.15 else mutate(data, random, scramble)
        except (ValueError, RecursionError, ModelportError):
            return scramble(data)

    return mutator


@_structured
def in_json(data, random, scramble):
    root = [json.loads(data)]
    places = [(root, 0)]
    for holder, key in places:
        if isinstance(value := holder[key], dict | list):
            places += [(value, inner) for inner in (value if isinstance(value, dict) else range(len(value)))]
    (holder, key), (donor, donor_key) = random.choice(places), random.choice(places)
    alike = [other[name] for other, name in places if name == key]
    action = random.randrange(6)
    if action == 0 and holder is not root:
        del holder[key]
    elif action == 1 and isinstance(holder, list):
        holder.insert(key, copy.deepcopy(holder[key]))
    elif action == 1 and isinstance(donor_key, str):
        holder[donor_key] = copy.deepcopy(donor[donor_key])
    else:
        holder[key] = copy.deepcopy(random.choice({2: alike, 3: [donor[donor_key]]}.get(action, JSON_VALUES)))
    return json.dumps(root[0], separators=(",", ":")).encode()


def in_protobuf(kind):
    return _structured(lambda data, random, scramble: _change_message(kind, data, random, scramble))


def _change_message(kind, data, random, scramble):
    found = [messages.decode(kind, data, "the input", Limits())]
    texts = list(TEXTS)
    for message in found:
        for _, value in message.ListFields():
            members = [value] if isinstance(value, Message | str | bytes | int | float) else list(value)
            found += [member for member in members if isinstance(member, Message)]
            texts += [member for member in members if isinstance(member, str)]
    message = random.choice(found)
    present = [field for field, _ in message.ListFields()]
    fields = present if present and random.random() < 0.8 else list(message.DESCRIPTOR.fields)
    if not fields:
        return scramble(data)
    field = random.choice(fields)
    value = getattr(message, field.name)
    if random.random() < 0.2:
        message.ClearField(field.name)
    elif field.message_type:
        donors = [other for other in found if other.DESCRIPTOR is field.message_type]
        donor = random.choice(donors).SerializeToString() if donors else b""
        (value if isinstance(value, Message) else value.add()).ParseFromString(donor)
    else:
        if field.type == field.TYPE_BYTES:
            new = scramble(value if isinstance(value, bytes) else b"x")
        else:
            new = random.choice(texts if field.type == field.TYPE_STRING else NUMBERS)
        if isinstance(value, str | bytes | int | float):
            setattr(message, field.name, new)
        else:
            start = random.randrange(len(value) + 1)
            value[start : start + random.randrange(2)] = [new]
    return found[0].SerializeToString()


@_structured
def in_checkpoint_index(data, random, scramble):
    """Changes one record and gives the table right checksums again."""
    table = read_table(memoryview(data), "the input", Limits())
    key = random.choice([*table, b"new"])
    value = table.pop(key, b"")
    if random.random() < 0.2:
        table[scramble(key)] = value
    elif random.random() < 0.95:
        table[key] = in_protobuf("BundleEntry" if key else "BundleHeader")(value, random, scramble)
    return write_table(table.items())


def _with_other_word(data, random):
    start = random.randrange(len(data) // 4 + 1) * 4
    number = random.choice([random.choice(NUMBERS), random.randrange(160)])
    return data[:start] + (number % 2**32).to_bytes(4, "little") + data[start + 4 :]


@_structured
def in_flatbuffer(data, random, scramble):
    """Changes one number in its place, since moving any byte would break every offset across it."""
    return _with_other_word(data, random)


@_structured
def in_saft(data, random, scramble):
    """Changes one parameter or the network, and makes the checksum right again."""
    container = read_container(memoryview(data), "the input")
    parameters, (first, *others) = list(container.parameters), container.inputs
    if parameters and random.random() < 0.5:
        name, value = parameters.pop(random.randrange(len(parameters)))
        parameters.append((name, scramble(value)))
    elif first.data is not None:
        network = first.data.tobytes()
        network = random.choice([scramble(network), _with_other_word(network, random)])
        first = first._replace(data=np.frombuffer(network, np.uint8))
    return serialize_container(Container(parameters, [first, *others]))
