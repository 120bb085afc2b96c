from .device import Device as Device
from .inputs import inputs_from as inputs_from
from .opening import connect as connect
from .opening import measure as measure
from .profiles import load_profile as load_profile
