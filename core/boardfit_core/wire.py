"""The messages of proto/agent.proto.

They are built from a descriptor set on import, because generated modules load only on a protobuf as new as their
generator, and boards have old ones.
"""

import pkgutil

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_pool = descriptor_pool.DescriptorPool()
_file = descriptor_pb2.FileDescriptorSet.FromString(pkgutil.get_data("boardfit_core", "wire.binpb")).file[0]
_pool.AddSerializedFile(_file.SerializeToString())
DESCRIPTOR = _pool.FindFileByName(_file.name)

# GetMessageClass came with protobuf 4.22.
_class_of = getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(_pool).GetPrototype
globals().update({name: _class_of(message) for name, message in DESCRIPTOR.message_types_by_name.items()})
