from .fetched_wheels import FetchedWheels as FetchedWheels
