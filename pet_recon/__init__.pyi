from .attenuation import AttenuationMap as AttenuationMap
from .rays import back_project as back_project
from .rays import line_integrals as line_integrals
from .rays import tof_offset_mm as tof_offset_mm
from .rays import tof_points_mm as tof_points_mm
from .rays import tof_sigma_mm as tof_sigma_mm
from .voxels import Voxels as Voxels
from .voxels import resampled as resampled
