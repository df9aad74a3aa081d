"""Asks Vulkan itself whether it has a device.

ExecuTorch gives one error code for a missing driver and for a bad program; the first is `not-run`, the second a fault.
"""

import ctypes

_INSTANCE_CREATE_INFO = 1
_NAME_OFFSET = 20  # In VkPhysicalDeviceProperties, after five 32-bit fields.


class _InstanceCreateInfo(ctypes.Structure):
    _fields_ = (("sType", ctypes.c_int), ("unset", ctypes.c_void_p * 7))


def find_device() -> str | None:
    """The name of the first device."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return None
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance(ctypes.byref(_InstanceCreateInfo(_INSTANCE_CREATE_INFO)), None, ctypes.byref(instance)):
        return None
    try:
        count, device = ctypes.c_uint32(1), ctypes.c_void_p()
        if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), ctypes.byref(device)) < 0 or not device:
            return None
        properties = ctypes.create_string_buffer(2048)
        vulkan.vkGetPhysicalDeviceProperties(device, properties)
        return properties.raw[_NAME_OFFSET:].partition(b"\0")[0].decode(errors="replace")
    finally:
        vulkan.vkDestroyInstance(instance, None)
